#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "ops/representative.hpp"

namespace warpfit::cli {

struct Selftest {
  std::optional<std::string> as{};  ///< The GPU to rehearse.
  int seconds = 30;                 ///< The time limit of each kernel.
  std::function<std::vector<planning::Request>(const Device&, const Toolchain&)> problems =
      ops::representative_requests;
};

/// Only child processes touch the GPUs, so this one must not have started CUDA.
[[nodiscard]] Answer run_selftest(const Selftest& selftest);

}  // namespace warpfit::cli
