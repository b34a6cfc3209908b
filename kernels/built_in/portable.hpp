#pragma once

// The .hpp files of this folder compile as device code and as host code, so the CPU and GPUs share their arithmetic.
// Here is all that differs. Device code stays within the instructions of the oldest architecture.

#include "kernels/parts/swiglu.hpp"
#include "kernels/parts/types.hpp"

#ifdef __CUDACC__

#include "kernels/parts/activation.cuh"

#define WARPFIT_PORTABLE __device__ __forceinline__
#define WARPFIT_UNROLL _Pragma("unroll")

namespace warpfit::kernels {

WARPFIT_PORTABLE float float_from_bits(u32 bits) { return __uint_as_float(bits); }
WARPFIT_PORTABLE u32 bits_of(float value) { return __float_as_uint(value); }

template <class T>
WARPFIT_PORTABLE T read(const void* address) {
  return *static_cast<const T*>(address);
}

template <class T>
WARPFIT_PORTABLE void write(void* address, T value) {
  *static_cast<T*>(address) = value;
}

WARPFIT_PORTABLE float from_fp16(u32 bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<u16>(bits)));
  return value;
}

WARPFIT_PORTABLE float exponential(float x) { return fast_exp2(x * kLog2E); }
WARPFIT_PORTABLE float sigmoid(float x) { return sigmoid_base2(x * kLog2E); }
WARPFIT_PORTABLE float normal_below(float x) { return 0.5F + copysignf(0.5F - normal_tail(x), x); }

}  // namespace warpfit::kernels

#else

#include <bit>
#include <cmath>
#include <cstring>

#define WARPFIT_PORTABLE inline
#define WARPFIT_UNROLL

namespace warpfit::kernels {

inline float float_from_bits(u32 bits) { return std::bit_cast<float>(bits); }
inline u32 bits_of(float value) { return std::bit_cast<u32>(value); }

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

inline float from_fp16(u32 bits) {
  const u32 magnitude = bits & 0x7fffU;
  const u32 subnormal = bits_of(static_cast<float>(magnitude) * 0x1p-24F);
  const u32 normal = (magnitude << 13) + ((magnitude >= 0x7c00U ? 224U : 112U) << 23);
  return float_from_bits((magnitude < 0x400U ? subnormal : normal) | ((bits & 0x8000U) << 16));
}

inline float exponential(float x) { return std::exp(x); }
inline float sigmoid(float x) { return 1.0F / (1.0F + std::exp(-x)); }
/// P(Z < x) for a standard normal Z.
inline float normal_below(float x) { return 0.5F * std::erfc(x * -0.707106781F); }

inline float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::gelu:
      return x * normal_below(x);
    case Activation::gelu_tanh:
      return x / (1.0F + std::exp(-1.59576912F * x * (1.0F + 0.044715F * x * x)));
    case Activation::silu:
      return x / (1.0F + std::exp(-x));
    case Activation::relu:
      return x < 0.0F ? 0.0F : x;
    case Activation::clamped_swiglu:
      x = x > kSwigluLimit ? kSwigluLimit : x;
      return x / (1.0F + std::exp(-kSwigluAlpha * x));
    default:
      return x;
  }
}

}  // namespace warpfit::kernels

#endif

namespace warpfit::kernels {

/// What a gate multiplies the activated first value of a pair by. NaN is kept.
WARPFIT_PORTABLE float gate_factor(Activation activation, float second) {
  if (activation != Activation::clamped_swiglu) return second;
  return (fabsf(second) > kSwigluLimit ? copysignf(kSwigluLimit, second) : second) + 1.0F;
}

/// The output of a gated pair of biased sums.
WARPFIT_PORTABLE float gate(Activation activation, float first, float second) {
  return activate(activation, first) * gate_factor(activation, second);
}

}  // namespace warpfit::kernels
