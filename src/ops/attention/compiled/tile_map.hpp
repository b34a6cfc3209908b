#pragma once

#include <cstddef>

#include "jit/kernel.hpp"
#include "kernels/attention/params.hpp"
#include "ops/attention/call.hpp"
#include "ops/attention/problem.hpp"

// The pass that tells a kernel which tiles to skip and which to mask, when its `Variant` is mapped.
namespace warpfit::ops {

/// One kernel serves every tiling.
[[nodiscard]] jit::Source tile_map_source(const AttentionProblem& problem, FeatureSet features);

[[nodiscard]] std::size_t tile_map_bytes(const AttentionCall& call, const kernels::Tiling& tiling);

/// Sets `params.map` to a map in `memory`, and launches the kernel that fills it.
void launch_tile_map(const AttentionCall& call, const kernels::Tiling& tiling, kernels::AttentionParams& params,
                     void* memory, const jit::Kernel& kernel, FeatureSet features, Stream stream);

}  // namespace warpfit::ops
