#pragma once

#include <cstddef>

#include "jit/kernel.hpp"
#include "kernels/attention/params.hpp"
#include "ops/attention/call.hpp"
#include "ops/attention/problem.hpp"

// The pass that tells a kernel which tiles to skip and which to mask, when its `Variant` is mapped.
namespace warpfit::ops {

/// Whether the call has a mask whose `PairBits` are small enough, since they grow with the square of the length.
[[nodiscard]] bool affords_mask_bits(const AttentionCall& call);

/// One kernel serves every tiling.
[[nodiscard]] jit::Source tile_map_source(const AttentionProblem& problem, FeatureSet features);

[[nodiscard]] std::size_t tile_map_bytes(const AttentionCall& call, const kernels::Tiling& tiling, bool with_bits);

/// Sets `params.map`, and `params.pair_bits` if it is `with_bits`, to arrays in `memory`, and launches the kernel that
/// fills them.
void launch_tile_map(const AttentionCall& call, const kernels::Tiling& tiling, bool with_bits,
                     kernels::AttentionParams& params, void* memory, const jit::Kernel& kernel, FeatureSet features,
                     Stream stream);

}  // namespace warpfit::ops
