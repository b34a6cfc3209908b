#include "jit/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <utility>

#include "warpfit/error.hpp"

namespace warpfit::jit {
namespace {

namespace fs = std::filesystem;

Error failure(ErrorKind kind, std::string_view verb, const fs::path& path, int code) {
  return {kind, fmt::format("cannot {} {}: {}", verb, path.string(), std::generic_category().message(code))};
}

fs::path destination_of(const fs::path& path) {
  if (path.empty()) throw Error(ErrorKind::bad_value, "the path is empty; expected the name of a file to write");
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) throw failure(ErrorKind::bad_value, "write", path, error.value());
  return resolved;
}

}  // namespace

// Opening a pipe would otherwise wait for a writer.
InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw failure(ErrorKind::bad_value, "read", path_, errno);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw Error(ErrorKind::bad_value, fmt::format("{} is {}; expected a regular file", path_.string(),
                                                  S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device"));
  }
  size_ = static_cast<std::size_t>(status.st_size);
}

InputFile::~InputFile() { close(descriptor_); }

std::string InputFile::read(std::size_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  std::size_t done = 0;
  while (done < bytes) {
    const ssize_t got = pread(descriptor_, &text[done], bytes - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw failure(ErrorKind::runtime, "read", path_, errno);
    if (got > 0) done += static_cast<std::size_t>(got);
  }
  text.resize(done);
  return text;
}

std::string read_file(const fs::path& path, std::size_t most_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 65536> block{}; file;) {
    text.append(block.data(), file.read(block.data(), block.size()).gcount());
    if (text.size() <= most_bytes) continue;
    throw Error(ErrorKind::bad_value, fmt::format("{} is larger than {} MiB", path.string(), most_bytes >> 20));
  }
  if (!file.eof()) throw failure(ErrorKind::bad_value, "read", path, errno);
  return text;
}

fs::path with_home_expanded(const std::string& name) {
  const char* home = std::getenv("HOME");
  return home != nullptr && name.starts_with("~/") ? home + name.substr(1) : name;
}

void check_json_depth(std::string_view text, int deepest) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth > deepest) throw Error(ErrorKind::bad_value, fmt::format("it nests more than {} deep", deepest));
  }
}

void check_replaceable(const fs::path& path) {
  const fs::path destination = destination_of(path);
  if (faccessat(AT_FDCWD, (destination.parent_path() / ".").c_str(), W_OK | X_OK, AT_EACCESS) != 0) {
    throw failure(ErrorKind::bad_value, "write", path, errno);
  }
}

void replace_file(const fs::path& path, std::string_view bytes) {
  const fs::path destination = destination_of(path);
  // Process ids repeat between machines and containers, so the draft's name is random.
  std::random_device random;
  const fs::path draft = destination.parent_path() / fmt::format(".warpfit-draft-{:08x}{:08x}", random(), random());
  std::FILE* file = std::fopen(draft.c_str(), "wxe");
  if (file == nullptr) throw failure(ErrorKind::runtime, "write", path, errno);
  if (struct stat old{}; stat(destination.c_str(), &old) == 0) fchmod(fileno(file), old.st_mode & ACCESSPERMS);
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() && std::fflush(file) == 0 &&
                       fsync(fileno(file)) == 0;
  // NFS reports a full disk only on closing.
  if (std::fclose(file) == 0 && written && std::rename(draft.c_str(), destination.c_str()) == 0) return;
  const int code = errno;
  unlink(draft.c_str());
  throw failure(ErrorKind::runtime, "write", path, code);
}

}  // namespace warpfit::jit
