#pragma once

#include "kernels/built_in/portable.hpp"
#include "kernels/gemm/config.hpp"

namespace warpfit::kernels {

/// An output before its residual, from its biased sum and, when gated, that of the weight's second half.
template <EpilogueConfig E>
__device__ __forceinline__ float activate_and_gate(const float (&halves)[E.gated ? 2 : 1]) {
  if constexpr (E.gated) return gate(E.activation, halves[0], halves[1]);
  return activate(E.activation, halves[0]);
}

}  // namespace warpfit::kernels
