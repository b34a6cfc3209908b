#pragma once

#include "kernels/parts/fp4_decoding.cuh"
#include "kernels/parts/fp8_decoding.cuh"

// The scales of MXFP4, NVFP4 and MXFP8 as factors for decoded pairs. Each function takes four scales' codes, and gives
// the factors of the low or the high two, for `scale_pair`. Products are exact, and a NaN scale makes them NaN.
//
// fp16 cannot hold an E8M0 scale. There, each block is summed apart, and its sums are scaled in FP32.
namespace warpfit::kernels {

/// Multiplies both values by the low (0) or the high (1) of two factors.
template <Type T>
__device__ __forceinline__ u32 scale_pair(u32 pair, u32 factors, int which) {
  return multiply_pairs<T>(pair, which == 0 ? repeat_half<false>(factors) : repeat_half<true>(factors));
}

/// What a placed E2M1 value, scaled by `e4m3_factors`, must still be multiplied by.
template <Type T>
inline constexpr float kNvfp4Unit = T == Type::fp16 ? 128.0F : 256.0F;

/// For placed E2M1.
template <Features F, Type T, bool High>
__device__ __forceinline__ u32 e4m3_factors(u32 codes) {
  constexpr u32 kTwoTo118 = 0x7a807a80U;
  constexpr u32 kTwoTo7Units = kDecodedUnit<F, Type::fp16> == 1.0F ? 0x58005800U : 0x78007800U;
  return multiply_pairs<T>(decode_pair<F, T, High>(codes), T == Type::bf16 ? kTwoTo118 : kTwoTo7Units);
}

/// The scales themselves, in bf16: for decoded E4M3, and for placed E2M1 once it is multiplied by `kPlacedUnits`.
template <bool High>
__device__ __forceinline__ u32 e8m0_factors(u32 codes) {
  const u32 exponents = pick_bytes<High ? 0x4342 : 0x4140>(codes);
  // Codes 0 and 255, which alone become 0 or 1 when 1 is added, need the fraction's top bit: 2^-127, and NaN.
  const u32 ordinary = (((exponents + 0x00010001U) & 0x00fe00feU) + 0x00ff00ffU) >> 2;
  return (exponents << 7) | (~ordinary & 0x00400040U);
}

/// `kPlacedUnit`, twice in bf16.
inline constexpr u32 kPlacedUnits = 0x7e807e80U;

/// Whether none of the scales is above 1, as in nearly every weight. Words of codes may be ORed first.
__device__ __forceinline__ bool are_small_e8m0(u32 codes) { return (codes & 0x80808080U) == 0; }

/// Small scales times `kPlacedUnit`, in bf16, which saves placed E2M1 a multiplication.
template <bool High>
__device__ __forceinline__ u32 small_e8m0_factors(u32 codes) {
  return (pick_bytes<High ? 0x4342 : 0x4140>(codes) << 7) + 0x3f003f00U;
}

}  // namespace warpfit::kernels
