#pragma once

#include "ops/attention/families.hpp"

namespace warpfit::ops::wgmma {

[[nodiscard]] AttentionOffer forward_candidates(const AttentionProblem& problem, const Device& device);
[[nodiscard]] AttentionOffer backward_candidates(const AttentionProblem& problem, const Device& device);

}  // namespace warpfit::ops::wgmma
