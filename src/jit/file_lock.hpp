#pragma once

#include <filesystem>

namespace warpfit::jit {

/// Makes the threads and processes that read a file and then replace it take turns. The system holds the lock, so a
/// killed process leaves none behind. A missing file is created empty.
class FileLock {
 public:
  /// Throws `Error` if the file cannot be locked, or another holds it for a minute.
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock(FileLock&&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  FileLock& operator=(FileLock&&) = delete;

 private:
  int descriptor_ = -1;
};

}  // namespace warpfit::jit
