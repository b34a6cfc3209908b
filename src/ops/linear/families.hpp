#pragma once

#include "ops/linear/problem.hpp"
#include "plan/family.hpp"

namespace warpfit::ops {

using LinearFamily = planning::Family<LinearProblem, LinearCall>;
using LinearCandidate = planning::Candidate<LinearCall>;
using LinearOffer = planning::Offer<LinearCall>;

[[nodiscard]] LinearFamily wgmma_linear();
[[nodiscard]] LinearFamily mma_linear();
[[nodiscard]] LinearFamily cublaslt_linear();
[[nodiscard]] LinearFamily simt_linear();
[[nodiscard]] LinearFamily cpu_linear();

}  // namespace warpfit::ops
