#pragma once

#include "kernels/gemm/config.hpp"
#include "ops/linear/gemm.hpp"

// What the family's two kernels share on the host.
namespace warpfit::ops::wgmma {

/// Up to here an FP8 call is one launch. Every tile of the weight rounds x anew, so more rows get a pass of their own.
inline constexpr int kMostRowsToRoundInside = 64;

void add_persistent_candidates(const LinearProblem& problem, const Device& device,
                               planning::Candidates<LinearCall>& candidates);
void add_split_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates);

/// Gives `config` as many stages as fit, unless that is too few.
template <class Config>
[[nodiscard]] bool fit_stages(Config& config, int fewest, int most, int shared_bytes) {
  config.stages = most;
  while (config.stages >= fewest && config.shared_bytes() > shared_bytes) --config.stages;
  return config.stages >= fewest;
}

[[nodiscard]] kernels::EpilogueParams epilogue_params(const LinearCall& call);
[[nodiscard]] kernels::OperandMaps operand_maps(const Matrix& operand, const kernels::TileConfig& tile);

}  // namespace warpfit::ops::wgmma
