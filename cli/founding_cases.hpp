#pragma once

#include <string_view>
#include <vector>

#include "cli/commands.hpp"

namespace warpfit::cli {

/// A failure that users of another library reported, as calls to run here and to plan for the GPUs that they had.
struct FoundingCase {
  std::string_view name;
  std::string_view summary;
  std::vector<Shape> shapes;
  ops::Machines machines;
};

[[nodiscard]] std::vector<FoundingCase> founding_cases();

}  // namespace warpfit::cli
