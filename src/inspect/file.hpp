#pragma once

#include <filesystem>

#include "inspect/bytes.hpp"

namespace warpfit::inspecting {

/// An open file. Its contents are mapped for reading, and so take no private memory.
class File {
 public:
  explicit File(const std::filesystem::path& path);
  /// An empty file with no name, in the folder for temporary files.
  File();
  ~File();
  File(const File&) = delete;
  File(File&&) = delete;
  File& operator=(const File&) = delete;
  File& operator=(File&&) = delete;

  void append(Bytes bytes) const;
  /// Nothing may be appended afterwards.
  [[nodiscard]] Bytes contents();

 private:
  int descriptor_;
  void* mapping_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace warpfit::inspecting
