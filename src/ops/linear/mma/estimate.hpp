#pragma once

#include "kernels/gemm/mma/config.hpp"
#include "ops/linear/problem.hpp"

namespace warpfit::ops::mma {

/// `blocks_per_sm` is as many as the kernel's registers allow.
[[nodiscard]] double estimate_us(const kernels::TiledConfig& config, int blocks_per_sm, const LinearProblem& problem,
                                 const Device& device);
[[nodiscard]] double estimate_us(const kernels::StreamingConfig& config, int blocks_per_sm,
                                 const LinearProblem& problem, const Device& device);

}  // namespace warpfit::ops::mma
