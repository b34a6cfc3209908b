#pragma once

#include <string_view>
#include <vector>

#include "ops/linear/describe.hpp"

namespace warpfit::cli {

/// A failure that users of another library reported, as calls to run here and to plan for the GPUs that they had.
struct FoundingCase {
  std::string_view name;
  std::string_view summary;
  std::vector<ops::LinearShape> shapes;
  ops::Machines machines;
};

[[nodiscard]] std::vector<FoundingCase> founding_cases();

}  // namespace warpfit::cli
