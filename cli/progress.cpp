#include "cli/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace warpfit::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";
constexpr std::chrono::seconds kBetweenLogLines{5};

/// A line that wraps cannot be rewritten.
std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (on_terminal_) std::fputs(kEraseLine, stderr);
}

void Progress::show(std::string_view text) {
  if (on_terminal_) {
    std::fputs(fmt::format("{}{}", kEraseLine, text.substr(0, terminal_width() - 1)).c_str(), stderr);
  } else if (const auto now = std::chrono::steady_clock::now(); now - last_line_ >= kBetweenLogLines) {
    last_line_ = now;
    std::fputs(fmt::format("{}\n", text).c_str(), stderr);
  }
}

}  // namespace warpfit::cli
