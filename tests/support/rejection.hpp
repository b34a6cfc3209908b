#pragma once

#include <algorithm>
#include <string_view>

#include "warpfit/plan.hpp"

namespace warpfit::testing {

/// Empty if the family was not rejected.
[[nodiscard]] inline Rejection rejection_of(const Decision& decision, std::string_view family) {
  const auto found = std::ranges::find(decision.rejected, family, &Rejection::family);
  return found == decision.rejected.end() ? Rejection{} : *found;
}

}  // namespace warpfit::testing
