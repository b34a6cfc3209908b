#pragma once

#include "kernels/gemm/persistent/config.hpp"
#include "kernels/gemm/split/config.hpp"
#include "ops/linear/problem.hpp"

// The cost model of the family's kernels.
namespace warpfit::ops::wgmma {

/// About how many clusters run at once. A cluster cannot span two of the chip's groups of SMs, so some SMs are left
/// over.
[[nodiscard]] int resident_clusters(const Device& device, int cluster, int blocks_per_sm);

[[nodiscard]] double estimate_us(const kernels::PersistentConfig& config, const LinearProblem& problem,
                                 const Device& device);
[[nodiscard]] double estimate_us(const kernels::SplitConfig& widest, int splits, const LinearProblem& problem,
                                 const Device& device);

}  // namespace warpfit::ops::wgmma
