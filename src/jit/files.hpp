#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

// Files that the user names. Every failure is an `Error` that gives the path and the cause.
namespace warpfit::jit {

/// A regular file, open for reading. Threads and forked processes may share it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile(InputFile&&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  InputFile& operator=(InputFile&&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// Fewer than `bytes` only where the file ends.
  [[nodiscard]] std::string read(std::size_t offset, std::size_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::size_t size_ = 0;
};

/// All of a file or a pipe, of at most `most_bytes`.
[[nodiscard]] std::string read_file(const std::filesystem::path& path, std::size_t most_bytes);

/// Dockerfiles and service files leave a tilde unexpanded.
[[nodiscard]] std::filesystem::path with_home_expanded(const std::string& name);

/// Comes before parsing, which would take memory for each level. Its `Error` names no path.
void check_json_depth(std::string_view text, int deepest);

/// Throws what `replace_file` would for a missing or read-only folder, so that it is known before the work is done.
void check_replaceable(const std::filesystem::path& path);

/// Readers see the old file or the new one, whole, and a failure leaves the old. A link is followed, and an old
/// file's permissions are kept.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace warpfit::jit
