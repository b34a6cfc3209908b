#pragma once

#include "kernels/parts/swiglu.hpp"
#include "kernels/ptx/math.cuh"

namespace warpfit::kernels {

/// 1 / (1 + 2^-x)
__device__ __forceinline__ float sigmoid_base2(float x) { return fast_reciprocal(1.0F + fast_exp2(-x)); }

/// P(Z > |x|) for a standard normal Z, within 3e-7: a minimax fit of its logarithm, at a third of the cost of `erff`.
__device__ __forceinline__ float normal_tail(float x) {
  const float t = fminf(fabsf(x), 8.0F);  // The polynomial turns upward far out.
  float log_tail = 2.90895168e-05F;
  log_tail = fmaf(log_tail, t, -7.19876320e-04F);
  log_tail = fmaf(log_tail, t, 7.88520742e-03F);
  log_tail = fmaf(log_tail, t, -5.30803278e-02F);
  log_tail = fmaf(log_tail, t, -4.59023118e-01F);
  log_tail = fmaf(log_tail, t, -1.15112376F);
  return fast_exp2(fmaf(log_tail, t, -1.0F));
}

/// With a constant `activation`, only its case is compiled.
__device__ __forceinline__ float activate(Activation activation, float x) {
  constexpr float kTanhScale = 2.0F * 0.797884561F * kLog2E;
  switch (activation) {
    case Activation::gelu:
      return fmaf(fabsf(x), 0.5F - normal_tail(x), 0.5F * x);
    case Activation::gelu_tanh:
      return x * sigmoid_base2(x * fmaf(x * x, kTanhScale * 0.044715F, kTanhScale));
    case Activation::silu:
      return x * sigmoid_base2(x * kLog2E);
    case Activation::relu:
      return x < 0.0F ? 0.0F : x;  // Unlike fmaxf, this keeps NaN.
    case Activation::clamped_swiglu:
      x = x > kSwigluLimit ? kSwigluLimit : x;
      return x * sigmoid_base2(x * (kSwigluAlpha * kLog2E));
    default:
      return x;
  }
}

}  // namespace warpfit::kernels
