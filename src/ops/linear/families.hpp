#pragma once

#include "ops/linear/problem.hpp"
#include "plan/family.hpp"

namespace warpfit::ops {

using LinearFamily = planning::Family<LinearProblem, LinearCall>;
using LinearCandidate = planning::Candidate<LinearCall>;
using LinearOffer = planning::Offer<LinearCall>;

/// For a family that has only dense products of plain and FP8 weights.
[[nodiscard]] inline std::optional<hardware::Refusal> refuse_groups_and_microscaling(const LinearProblem& problem) {
  if (problem.grouping != Grouping::none)
    return hardware::Refusal{"it has no product whose groups lie on the GPU", "none needed"};
  if (problem.weight.microscaled()) return hardware::Refusal{"it is not used for MXFP8, MXFP4 or NVFP4", "none needed"};
  if (problem.activation == Activation::clamped_swiglu)
    return hardware::Refusal{"it has no clamped SwiGLU", "none needed"};
  return std::nullopt;
}

[[nodiscard]] LinearFamily wgmma_linear();
[[nodiscard]] LinearFamily mma_linear();
[[nodiscard]] LinearFamily cublaslt_linear();
[[nodiscard]] LinearFamily cutlass_linear();
[[nodiscard]] LinearFamily simt_linear();
[[nodiscard]] LinearFamily cpu_linear();

}  // namespace warpfit::ops
