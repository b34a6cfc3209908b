#pragma once

#include "kernels/gemm/config.hpp"
#include "ops/linear/gemm.hpp"

// What the family's two kernels share on the host.
namespace warpfit::ops::wgmma {

/// Up to here an FP8 call is one launch. Every tile of the weight rounds x anew, so more rows get a pass of their own.
inline constexpr int kMostRowsToRoundInside = 64;

void add_persistent_candidates(const LinearProblem& given, const Device& device,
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
[[nodiscard]] kernels::OperandMaps operand_maps(const Matrix& operand, const kernels::TileConfig& tile,
                                                const LinearCall& call);
/// Of a row-major matrix; with an axis for the groups if the call has any.
[[nodiscard]] kernels::TensorMap map_for(const LinearCall& call, const Matrix& matrix, int box_rows, int box_columns);

/// A grouped call's `raster_of` describes a group of the expected size.
[[nodiscard]] Matrix typical_out(const LinearCall& call);
/// The rows that one matrix of the weight meets.
[[nodiscard]] inline std::int64_t rows_per_weight(const LinearProblem& problem) {
  return divides_rows(problem.grouping) ? problem.group_rows : problem.m;
}

}  // namespace warpfit::ops::wgmma
