#pragma once

#include <span>
#include <vector>

#include "jit/kernel.hpp"
#include "ops/quantize/families.hpp"

// The general quantiser, for families that quantise on the way to something else.
namespace warpfit::ops {

[[nodiscard]] std::vector<jit::Kernel> load_quantizer(Scaling scaling, int ordinal);

/// Only one scale for the whole tensor needs a workspace.
void launch_quantizer(const QuantizeCall& call, std::span<const jit::Kernel> kernels, void* workspace, Stream stream);

}  // namespace warpfit::ops
