#pragma once

#include "kernels/built_in/portable.hpp"

// Conversions in software. All round to nearest even, and keep NaN.
namespace warpfit::kernels {

inline constexpr u32 kInfinityBits = 0x7f800000U;
inline constexpr u32 kMagnitudeBits = 0x7fffffffU;

WARPFIT_PORTABLE u32 shift_to_nearest_even(u32 bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1U)) >> shift;
}

/// The code of a float's magnitude in a narrower format, which may lie past that format's largest.
template <int Mantissa, int Bias>
WARPFIT_PORTABLE u32 narrow_magnitude(u32 magnitude) {
  constexpr u32 kSmallestNormal = (128U - Bias) << 23;
  // A float whose last place is the format's subnormal step, so that adding it does the rounding.
  constexpr u32 kRounder = kSmallestNormal + ((23U - Mantissa) << 23);
  if (magnitude < kSmallestNormal) return bits_of(float_from_bits(magnitude) + float_from_bits(kRounder)) - kRounder;
  return shift_to_nearest_even(magnitude - ((127U - Bias) << 23), 23 - Mantissa);
}

template <int Mantissa, int Bias, int SignBit, u32 Largest>
WARPFIT_PORTABLE u32 narrow(float value) {
  const u32 magnitude = bits_of(value) & kMagnitudeBits;
  if (magnitude > kInfinityBits) return (1U << SignBit) - 1;
  const u32 code = narrow_magnitude<Mantissa, Bias>(magnitude);
  return (code < Largest ? code : Largest) | ((bits_of(value) >> 31) << SignBit);
}

WARPFIT_PORTABLE u32 to_fp16(float value) { return narrow<10, 15, 15, 0x7c00U>(value); }

/// Saturates at 448.
WARPFIT_PORTABLE u32 to_e4m3(float value) { return narrow<3, 7, 7, 0x7eU>(value); }

inline constexpr float kE2m1Max = 6.0F;

/// Saturates at 6. E2M1 has no NaN, so that becomes 6 too.
WARPFIT_PORTABLE u32 to_e2m1(float value) { return narrow<1, 1, 3, 7U>(value); }

WARPFIT_PORTABLE u32 to_bf16(float value) {
  return (bits_of(value) & kMagnitudeBits) > kInfinityBits ? 0x7fffU : shift_to_nearest_even(bits_of(value), 16);
}

/// Rounds a positive, normal scale up to a power of two, so that scaled values still fit. Infinity becomes NaN.
WARPFIT_PORTABLE u32 to_e8m0(float scale) { return (bits_of(scale) + 0x7fffffU) >> 23; }

/// These read the low bits only.
WARPFIT_PORTABLE float from_bf16(u32 bits) { return float_from_bits(bits << 16); }

WARPFIT_PORTABLE float from_e4m3(u32 bits) {
  // Placed in an fp16, whose bias is 8 more, subnormals need no special case.
  const u32 magnitude = bits & 0x7fU;
  return from_fp16(magnitude == 0x7fU ? 0x7fffU : (magnitude << 7) | ((bits & 0x80U) << 8)) * 256.0F;
}

WARPFIT_PORTABLE float from_e2m1(u32 bits) { return from_fp16(((bits & 7U) << 9) | ((bits & 8U) << 12)) * 0x1p14F; }

WARPFIT_PORTABLE float from_e8m0(u8 code) {
  // 0 is the one subnormal, 2^-127, and 255 is NaN: both set the top bit of the mantissa.
  const u32 mantissa = code == 0 || code == 255 ? 1U << 22 : 0U;
  return float_from_bits((static_cast<u32>(code) << 23) | mantissa);
}

}  // namespace warpfit::kernels
