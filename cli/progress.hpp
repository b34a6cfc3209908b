#pragma once

#include <chrono>
#include <string_view>

namespace warpfit::cli {

/// How far a long command has come, on standard error. A terminal gets one line, which is rewritten and then erased. A
/// log gets a line every few seconds.
class Progress {
 public:
  Progress();
  ~Progress();
  Progress(const Progress&) = delete;
  Progress(Progress&&) = delete;
  Progress& operator=(const Progress&) = delete;
  Progress& operator=(Progress&&) = delete;

  void show(std::string_view text);

 private:
  bool on_terminal_;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

}  // namespace warpfit::cli
