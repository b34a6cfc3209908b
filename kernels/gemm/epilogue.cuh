#pragma once

#include "kernels/built_in/portable.hpp"
#include "kernels/gemm/config.hpp"

namespace warpfit::kernels {

/// The output and the bias of one group, whose rows end at `end`.
template <EpilogueConfig E>
__device__ __forceinline__ EpilogueParams epilogue_of(const EpilogueParams& all, int group, int end) {
  EpilogueParams own = all;
  if constexpr (E.grouped) {
    own.out.data = static_cast<u8*>(all.out.data) + (group * all.out.group_stride * kBytes<E.out>);
    own.bias.data = static_cast<u8*>(all.bias.data) + (group * all.bias.group_stride * kBytes<E.bias>);
    own.rows = end;
  }
  return own;
}

template <EpilogueConfig E>
__device__ __forceinline__ float global_scale_of(const EpilogueParams& p, int group) {
  const auto of = [&](const View& scale) {
    return scale.data == nullptr ? 1.0F : static_cast<const float*>(scale.data)[group * scale.group_stride];
  };
  return E.scaled ? of(p.global_scales[0]) * of(p.global_scales[1]) : 1.0F;
}

/// An output before its residual, from its biased sum and, when gated, that of the weight's second half.
template <EpilogueConfig E>
__device__ __forceinline__ float activate_and_gate(const float (&halves)[E.gated ? 2 : 1]) {
  if constexpr (E.gated) return gate(E.activation, halves[0], halves[1]);
  return activate(E.activation, halves[0]);
}

}  // namespace warpfit::kernels
