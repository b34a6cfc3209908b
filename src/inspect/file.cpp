#include "inspect/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace warpfit::inspecting {
namespace {

[[noreturn]] void fail(const std::string& what) { throw BadFile(what + ": " + std::generic_category().message(errno)); }

int open_temporary() {
  std::string name = std::filesystem::temp_directory_path() / "warpfit-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) fail("cannot be unpacked to " + name + "; set TMPDIR to a folder that you can write");
  unlink(name.c_str());
  return descriptor;
}

}  // namespace

File::File(const std::filesystem::path& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("cannot be opened");
}

File::File() : descriptor_(open_temporary()) {}

File::~File() {
  if (mapping_ != nullptr) munmap(mapping_, size_);
  close(descriptor_);
}

void File::append(Bytes bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail("cannot be unpacked; set TMPDIR to a folder with more room");
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

Bytes File::contents() {
  if (mapping_ == nullptr) {
    const off_t size = lseek(descriptor_, 0, SEEK_END);
    if (size == 0) return {};
    void* mapping =
        size < 0 ? MAP_FAILED : mmap(nullptr, static_cast<std::size_t>(size), PROT_READ, MAP_SHARED, descriptor_, 0);
    if (mapping == MAP_FAILED) fail("cannot be read");
    mapping_ = mapping;
    size_ = static_cast<std::size_t>(size);
  }
  return {static_cast<const char*>(mapping_), size_};
}

}  // namespace warpfit::inspecting
