#include "cli/child.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

[[noreturn]] void fail_to_start(int error) {
  throw Error(ErrorKind::runtime, "cannot start a child process: " + std::generic_category().message(error));
}

[[noreturn]] void live(const std::function<void(const Child::Send&)>& body, int pipe) {
  // A hung kernel must not outlive the command, and a crash is expected.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // The driver prints a kernel's output there, which would spoil the parent's JSON.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const Child::Send send = [pipe](const Json& message) {
    dprintf(pipe, "%s\n", message.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
  };
  try {
    body(send);
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    send({{"threw", error.what()}, {"kind", ours != nullptr ? ours->kind() : ErrorKind::runtime}});
  }
  _exit(0);
}

}  // namespace

Child::Child(const std::function<void(const Send&)>& body) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start(errno);
  pid_ = fork();
  if (pid_ == 0) live(body, ends[1]);
  const int error = errno;
  close(ends[1]);
  pipe_ = ends[0];
  if (pid_ > 0) return;
  close(pipe_);
  fail_to_start(error);
}

Child::~Child() {
  stop();
  close(pipe_);
}

int Child::stop() {
  int status = 0;
  if (pid_ <= 0) return status;
  kill(pid_, SIGKILL);
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  pid_ = -1;
  return status;
}

bool Child::read_more(std::chrono::milliseconds limit) {
  pollfd readable{.fd = pipe_, .events = POLLIN};
  const int ready = poll(&readable, 1, static_cast<int>(limit.count()));
  std::array<char, 4096> bytes{};
  const ssize_t count = ready > 0 ? read(pipe_, bytes.data(), bytes.size()) : ready;
  if (count < 0 && errno == EINTR) return true;
  if (count > 0) {
    unread_.append(bytes.data(), count);
    return true;
  }
  const int status = stop();
  if (ready == 0) {
    ending_ = fmt::format("did not finish in {} s", std::chrono::duration<double>(limit).count());
  } else {
    ending_ = WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status)) : "ended early";
  }
  return false;
}

std::optional<Json> Child::receive(std::chrono::milliseconds limit) {
  while (unread_.find('\n') == std::string::npos) {
    if (!read_more(limit)) return std::nullopt;
  }
  const std::size_t end = unread_.find('\n');
  Json message = Json::parse(unread_.substr(0, end));
  unread_.erase(0, end + 1);
  if (message.contains("threw")) throw Error(message["kind"].get<ErrorKind>(), message["threw"].get<std::string>());
  return message;
}

}  // namespace warpfit::cli
