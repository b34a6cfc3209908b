#pragma once

#include "kernels/parts/types.hpp"

// The special function unit's own answers, in one instruction each.
namespace warpfit::kernels {

inline constexpr float kLog2E = 1.44269504F;
inline constexpr float kLn2 = 0.693147181F;

__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000U); }

__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// `Coarse` has 11 bits and needs `load_matrix`. The other is within 2^-22, but absolutely.
template <bool Coarse>
__device__ __forceinline__ float fast_tanh(float x) {
  if constexpr (Coarse) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  } else {
    return 1 - (2 * fast_reciprocal(fast_exp2(2 * kLog2E * x) + 1));
  }
}

}  // namespace warpfit::kernels
