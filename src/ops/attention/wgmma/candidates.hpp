#pragma once

#include "ops/attention/families.hpp"

namespace warpfit::ops::wgmma {

void add_forward_candidates(const AttentionProblem& problem, const Device& device,
                            planning::Candidates<AttentionCall>& candidates);
void add_backward_candidates(const AttentionProblem& problem, const Device& device,
                             planning::Candidates<AttentionCall>& candidates);

}  // namespace warpfit::ops::wgmma
