#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace warpfit::testing {

/// Runs `body` in a new process, where no library is loaded yet and the environment may be changed. Its failed
/// expectations fail the test. A test does nothing before this call, because the new process would repeat it.
void in_fresh_process(const std::function<void()>& body);
/// Whether this is such a process, which runs the test from its start to reach `body`.
[[nodiscard]] bool is_fresh_process();

/// Runs `body` in a fork of this process.
class Fork {
 public:
  explicit Fork(const std::function<void()>& body);
  /// Waits. 0 if its expectations held, 1 if not, or minus the signal that killed it.
  [[nodiscard]] int result() const;

 private:
  int pid_;
};

/// An empty folder that is removed with its contents.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder(ScratchFolder&&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ScratchFolder& operator=(ScratchFolder&&) = delete;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

void set_variable(const char* name, const std::string& value);

/// The message of the `Error` that `body` throws; fails the test if there is none.
[[nodiscard]] std::string error_of(const std::function<void()>& body);

}  // namespace warpfit::testing
