#pragma once

#include "kernels/built_in/portable.hpp"

// Conversions in software. All round to nearest even, and keep NaN.
namespace warpfit::kernels {

inline constexpr u32 kInfinityBits = 0x7f800000U;
inline constexpr u32 kMagnitudeBits = 0x7fffffffU;

WARPFIT_PORTABLE u32 shift_to_nearest_even(u32 bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1U)) >> shift;
}

/// The code of a float's magnitude in a narrower format, whose largest code is `Largest`. NaN saturates too.
template <int Mantissa, int Bias, u32 Largest>
WARPFIT_PORTABLE u32 narrow_magnitude(u32 magnitude) {
  constexpr int kDropped = 23 - Mantissa;
  constexpr u32 kSmallestNormal = (128U - Bias) << 23;
  constexpr u32 kLargest = (Largest << kDropped) + ((127U - Bias) << 23);
  const u32 held = magnitude < kLargest ? magnitude : kLargest;
  const u32 binade = (held > kSmallestNormal ? held : kSmallestNormal) & kInfinityBits;
  // A float whose last place is the format's step in this binade, so that adding it does the rounding.
  const u32 rounder = binade + (u32{kDropped} << 23);
  const u32 steps = bits_of(float_from_bits(held) + float_from_bits(rounder)) - rounder;
  return steps + (binade >> kDropped) - (kSmallestNormal >> kDropped);
}

template <int Mantissa, int Bias, int SignBit, u32 Largest>
WARPFIT_PORTABLE u32 narrow_number(float value) {
  return narrow_magnitude<Mantissa, Bias, Largest>(bits_of(value) & kMagnitudeBits) |
         ((bits_of(value) >> 31) << SignBit);
}

WARPFIT_PORTABLE bool is_nan(float value) { return (bits_of(value) & kMagnitudeBits) > kInfinityBits; }

WARPFIT_PORTABLE u32 to_fp16(float value) {
  return is_nan(value) ? 0x7fffU : narrow_number<10, 15, 15, 0x7c00U>(value);
}

/// Saturates at 448.
WARPFIT_PORTABLE u32 number_to_e4m3(float value) { return narrow_number<3, 7, 7, 0x7eU>(value); }
WARPFIT_PORTABLE u32 to_e4m3(float value) { return is_nan(value) ? 0x7fU : number_to_e4m3(value); }

inline constexpr float kE2m1Max = 6.0F;

/// Saturates at 6. E2M1 has no NaN, so that saturates too.
WARPFIT_PORTABLE u32 to_e2m1(float value) { return narrow_number<1, 1, 3, 7U>(value); }

WARPFIT_PORTABLE u32 to_bf16(float value) {
  return is_nan(value) ? 0x7fffU : shift_to_nearest_even(bits_of(value), 16);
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
