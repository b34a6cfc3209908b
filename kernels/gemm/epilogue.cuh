#pragma once

#include "kernels/gemm/config.hpp"
#include "kernels/parts/activation.cuh"

namespace warpfit::kernels {

/// An output before its residual, from its biased sum and, when gated, that of the weight's second half.
template <EpilogueConfig E>
__device__ __forceinline__ float activate_and_gate(const float (&halves)[E.gated ? 2 : 1]) {
  const float value = activate(E.activation, halves[0]);
  if constexpr (E.gated) return value * halves[1];
  return value;
}

}  // namespace warpfit::kernels
