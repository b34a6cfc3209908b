#pragma once

#include "kernels/attention/wgmma/config.hpp"
#include "ops/attention/problem.hpp"
#include "warpfit/device.hpp"

// The time of one kernel. docs/kernels.md says what the constants were fitted to.
namespace warpfit::ops::wgmma {

[[nodiscard]] double jobs_of(const AttentionProblem& problem, const kernels::Tiling& tiling);

[[nodiscard]] double estimate_us(const kernels::WgmmaForwardConfig& config, int splits, const AttentionProblem& problem,
                                 const Device& device);
[[nodiscard]] double estimate_us(const kernels::WgmmaBackwardConfig& config, int splits,
                                 const AttentionProblem& problem, const Device& device);

}  // namespace warpfit::ops::wgmma
