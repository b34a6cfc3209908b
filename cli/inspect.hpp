#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands.hpp"

namespace warpfit::cli {

/// What the command line said.
struct Inspect {
  std::vector<std::string> paths;
  std::vector<std::string> gpus;
  std::optional<std::string> driver;
  std::vector<std::string> allowed;
  std::optional<std::size_t> most_kernels;
  bool list = false;
};

[[nodiscard]] Answer run_inspect(const Inspect& request);

}  // namespace warpfit::cli
