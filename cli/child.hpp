#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "cli/commands.hpp"

namespace warpfit::cli {

/// A fork of this process that sends back messages. It can start CUDA only if this process has not.
class Child {
 public:
  using Send = std::function<void(const Json& message)>;

  explicit Child(const std::function<void(const Send&)>& body);
  /// Kills it, if it still runs.
  ~Child();
  Child(const Child&) = delete;
  Child(Child&&) = delete;
  Child& operator=(const Child&) = delete;
  Child& operator=(Child&&) = delete;

  /// Empty if the child ended, or was killed for staying silent that long. Throws what its body threw.
  [[nodiscard]] std::optional<Json> receive(std::chrono::milliseconds limit);
  /// Why `receive` gave nothing, such as "did not finish in 30 s".
  [[nodiscard]] const std::string& ending() const { return ending_; }

 private:
  [[nodiscard]] bool read_more(std::chrono::milliseconds limit);
  int stop();

  int pid_ = -1;
  int pipe_ = -1;
  std::string unread_;
  std::string ending_;
};

}  // namespace warpfit::cli
