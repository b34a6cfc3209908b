#pragma once

#include <memory>
#include <vector>

#include "plan/plan.hpp"

namespace warpfit::planning {

/// As many as a server's cores compile at once.
inline constexpr std::size_t kMostImagesTuned = 16;
inline constexpr std::size_t kMostCandidatesTuned = 48;

/// The plans that are worth timing, in the order given, which is the planner's. It has the first, the first of ours,
/// the best few of each family, and then the best by estimate that fit the limits.
[[nodiscard]] std::vector<std::shared_ptr<const Plan>> shortlist(std::vector<std::shared_ptr<const Plan>> plans);

}  // namespace warpfit::planning
