#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "hardware/target.hpp"

namespace warpfit::cli {

/// What `inspect` finds in the Python environment's packages that hold CUDA code.
struct Packages {
  std::string words;
  Json details = Json::array();
  std::vector<hardware::Refusal> problems;
};

/// With no GPU, it only lists them.
[[nodiscard]] Packages examine_packages();

}  // namespace warpfit::cli
