#pragma once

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

/// Rounds a block to E4M3. Called by whole warps.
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
    const float (&v)[8] = values[half];
    block.halves[half] = {narrow_to_e4m3(v[0] * inverse, v[1] * inverse, v[2] * inverse, v[3] * inverse),
                          narrow_to_e4m3(v[4] * inverse, v[5] * inverse, v[6] * inverse, v[7] * inverse)};
  }
  return block;
}

}  // namespace warpfit::kernels
