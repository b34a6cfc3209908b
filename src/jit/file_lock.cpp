#include "jit/file_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "warpfit/error.hpp"

namespace warpfit::jit {
namespace {

// NFS locks only files that are open for writing.
int open_to_lock(const char* path) { return open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE); }

/// The lock's last holder may have put another file at the path. Opening it, unlike `stat`, asks an NFS server.
bool is_still_at(int descriptor, const char* path) {
  const int again = open_to_lock(path);
  struct stat held{};
  struct stat present{};
  const bool same = fstat(descriptor, &held) == 0 && fstat(again, &present) == 0 && held.st_ino == present.st_ino;
  if (again >= 0) close(again);
  return same;
}

/// A forked child shares the lock, so closing alone would not release it.
void release(int descriptor) {
  flock(descriptor, LOCK_UN);
  close(descriptor);
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (true) {
    descriptor_ = open_to_lock(path.c_str());
    const int code = descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (code == 0 && is_still_at(descriptor_, path.c_str())) return;
    if (descriptor_ >= 0) release(descriptor_);
    const bool is_busy = code == 0 || code == EWOULDBLOCK || code == EINTR || code == ESTALE;
    if (!is_busy || std::chrono::steady_clock::now() > deadline) {
      throw Error(ErrorKind::runtime,
                  fmt::format("cannot lock {}: {}", path.string(),
                              is_busy ? "others have held it for a minute" : std::generic_category().message(code)));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

FileLock::~FileLock() { release(descriptor_); }

}  // namespace warpfit::jit
