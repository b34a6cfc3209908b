#pragma once

#include <span>
#include <vector>

#include "jit/kernel.hpp"
#include "ops/compiled/stack.hpp"
#include "ops/quantize/families.hpp"

// The general quantiser, for families that quantise on the way to something else.
namespace warpfit::ops {

[[nodiscard]] std::vector<jit::Kernel> load_quantizer(Format format, Scaling scaling, int ordinal);

/// Only one scale for the whole tensor, or a global one, needs a workspace. Only blocks of one row can be stacked.
void launch_quantizer(const QuantizeCall& call, std::span<const jit::Kernel> kernels, void* workspace, Stream stream,
                      const Stacking& stacking);

}  // namespace warpfit::ops
