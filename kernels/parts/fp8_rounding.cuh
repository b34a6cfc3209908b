#pragma once

#include "kernels/built_in/numbers.hpp"
#include "kernels/ptx/convert.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

struct RoundedBlock {
  uint2 halves[2];
  float scale;
};

template <Type T>
__device__ __forceinline__ void widen_eight(uint4 bits, float (&values)[8]) {
  const u32 words[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Pair pair = widen_pair<T>(words[i]);
    values[2 * i] = pair.low;
    values[(2 * i) + 1] = pair.high;
  }
}

template <bool Converts>
__device__ __forceinline__ u32 round_four(const float* v, float factor) {
  if constexpr (Converts) {
    return narrow_to_e4m3(v[0] * factor, v[1] * factor, v[2] * factor, v[3] * factor);
  } else {
    u32 codes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) codes |= to_e4m3(v[i] * factor) << (8 * i);
    return codes;
  }
}

/// Rounds a block to E4M3, in software unless the chip `Converts`. Called by whole warps.
template <bool Converts = true>
__device__ __forceinline__ RoundedBlock round_block(const float (&values)[2][8]) {
  float amax = kSmallestAmax;
#pragma unroll
  for (int i = 0; i < 8; ++i) amax = fmaxf(amax, fmaxf(fabsf(values[0][i]), fabsf(values[1][i])));
#pragma unroll
  for (int distance = 1; distance < kLanesPerScale; distance *= 2) {
    amax = fmaxf(amax, __shfl_xor_sync(kAllLanes, amax, distance));
  }

  // One Newton step rounds each quotient as `/` does, without the call to its slow path that would serialise wgmma.
  RoundedBlock block{};
  const float estimate = amax * (1.0F / kE4m3Max);
  block.scale = fmaf(fmaf(-kE4m3Max, estimate, amax), 1.0F / kE4m3Max, estimate);
  float inverse = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(block.scale));
  inverse = fmaf(fmaf(-block.scale, inverse, 1.0F), inverse, inverse);

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    block.halves[half] = {round_four<Converts>(&values[half][0], inverse),
                          round_four<Converts>(&values[half][4], inverse)};
  }
  return block;
}

}  // namespace warpfit::kernels
