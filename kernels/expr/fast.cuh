#pragma once

#include "kernels/expr/arithmetic.hpp"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/math.cuh"

// Forms of arithmetic.hpp's functions for the inner loop of a 16-bit kernel. They have no branch, and an error of a few
// parts in 2^22 of 1 or of the result, whichever is larger.
namespace warpfit::expr::math::fast {

using kernels::fast_exp2, kernels::fast_reciprocal, kernels::kLn2, kernels::kLog2E;

/// The reciprocal stands alone, so that the compiler can take it out of the loop.
__device__ __forceinline__ float quotient(float a, float b) { return a * fast_reciprocal(b); }
__device__ __forceinline__ float exp2(float a) { return fast_exp2(a); }
__device__ __forceinline__ float exp(float a) { return fast_exp2(a * kLog2E); }
__device__ __forceinline__ float sigmoid(float a) { return fast_reciprocal(1 + exp(-a)); }
__device__ __forceinline__ float tanh(float a) { return kernels::fast_tanh<false>(a); }
__device__ __forceinline__ float coarse_tanh(float a) { return kernels::fast_tanh<true>(a); }
__device__ __forceinline__ float log2(float a) { return __log2f(a); }
__device__ __forceinline__ float log(float a) { return log2(a) * kLn2; }

__device__ __forceinline__ float sqrt(float a) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(a));
  return a;
}

/// The same angle within half a turn of zero, where the hardware is accurate.
__device__ __forceinline__ float within_turn(float angle) {
  const float turns = rintf(angle * 0.159154943F);
  return fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, angle));
}
__device__ __forceinline__ float sin(float a) { return __sinf(within_turn(a)); }
__device__ __forceinline__ float cos(float a) { return __cosf(within_turn(a)); }

__device__ __forceinline__ float power(float a, float b) {
  const float sign_if_negative = rintf(b) != b ? float_from_bits(~0U) : rintf(b / 2) != b / 2 ? -1.0F : 1.0F;
  const float general = exp2(b * log2(fabsf(a))) * (a < 0 ? sign_if_negative : 1);
  return b == 2 ? a * a : b == 1 ? a : b == 0 ? 1 : general;
}

/// For a whole warp. Its lanes often all add to one element, such as a gain or the last of a clamped table, and would
/// queue for it.
__device__ __forceinline__ void add_if(bool wanted, float* sum, float value) {
  using kernels::kAllLanes;
  const auto address = reinterpret_cast<Bits>(sum);
  const bool together = __all_sync(kAllLanes, address == __shfl_sync(kAllLanes, address, 0)) != 0;
  const float own = wanted ? value : 0;
  float total = own;
#pragma unroll
  for (int lanes = 1; lanes < kernels::kWarp; lanes *= 2) total += __shfl_xor_sync(kAllLanes, total, lanes);
  const float share_of_total = kernels::lane_index() == 0 ? total : 0;
  const float added = together ? share_of_total : own;
  kernels::add_atomically_if(added != 0, sum, added);
}

}  // namespace warpfit::expr::math::fast

// Those that have branches are called. A kernel repeats a function for a hundred pairs or more, and with so many
// branches inline, ptxas would take minutes.
namespace warpfit::expr::math::called {

// clang-format off
template <class T> __device__ __noinline__ T quotient(T a, T b) { return math::quotient(a, b); }
template <class T> __device__ __noinline__ T floor_divide(T a, T b) { return math::floor_divide(a, b); }
template <class T> __device__ __noinline__ T modulo(T a, T b) { return math::modulo(a, b); }
template <class T> __device__ __noinline__ T trunc_modulo(T a, T b) { return math::trunc_modulo(a, b); }
template <class T> __device__ __noinline__ T power(T a, T b) { return math::power(a, b); }
template <class T> __device__ __noinline__ T log(T a) { return ::log(a); }
template <class T> __device__ __noinline__ T log2(T a) { return ::log2(a); }
template <class T> __device__ __noinline__ T log1p(T a) { return ::log1p(a); }
template <class T> __device__ __noinline__ T sqrt(T a) { return ::sqrt(a); }
template <class T> __device__ __noinline__ T sin(T a) { return ::sin(a); }
template <class T> __device__ __noinline__ T cos(T a) { return ::cos(a); }
template <class T> __device__ __noinline__ T sigmoid(T a) { return math::sigmoid(a); }
template <class T> __device__ __noinline__ Int to_integer(T a) { return math::to_integer(a); }
// clang-format on

}  // namespace warpfit::expr::math::called
