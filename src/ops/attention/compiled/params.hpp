#pragma once

#include <cstdint>
#include <string>

#include "kernels/attention/params.hpp"
#include "ops/attention/call.hpp"
#include "ops/attention/problem.hpp"

// A call and a problem as GPU kernels take them.
namespace warpfit::ops {

[[nodiscard]] kernels::Grid device_grid(const HeadGrid& grid);
[[nodiscard]] kernels::Grid device_grid(const std::optional<HeadGrid>& grid);

/// All but what lies in the workspace, and the functions' words.
[[nodiscard]] kernels::AttentionParams params_of(const AttentionCall& call);
/// Throws an `unsupported` error if they do not fit.
void add_function_words(const AttentionCall& call, kernels::AttentionParams& params);

[[nodiscard]] kernels::Variant variant_of(const AttentionProblem& problem);

/// Defines `kVariant`, `ScoreMod` and `MaskMod`, for a source that includes kernels/attention/scoring.cuh.
[[nodiscard]] std::string define_scoring(const AttentionProblem& problem);

/// How many slots `kernels::OuterTile` numbers for each head.
[[nodiscard]] std::int64_t slots_of(const AttentionCall& call, const kernels::Tiling& tiling);

}  // namespace warpfit::ops
