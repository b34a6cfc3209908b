#pragma once

#include "kernels/ptx/convert.cuh"

// E4M3 to fp16 or bf16, exactly and with NaN kept, on any chip.
namespace warpfit::kernels {

/// What a decoded value must be multiplied by. Software leaves fp16 its own bias, which is 8 more.
template <Features F, Type T>
inline constexpr float kDecodedUnit = T == Type::fp16 && !F.fp8_convert ? 256.0F : 1.0F;

/// The low or the high two of four codes.
template <Features F, Type T, bool High>
__device__ __forceinline__ u32 decode_pair(u32 codes) {
  if constexpr (F.fp8_convert) {
    return decode_e4m3_pair<T>(static_cast<u16>(High ? codes >> 16 : codes));
  } else if constexpr (T == Type::fp16) {
    // The sign lies one bit too low. Adding 1 to the code carries only out of NaN, and the sum's top two bits, compared
    // with the old ones, are the sign and the exponent bit that NaN lacks.
    constexpr u32 kTop = 0xc000c000U;
    const u32 placed = pick_bytes<High ? 0x4342 : 0x4140>(codes) << 7;
    return placed ^ (~(placed + kTop + 0x00800080U) & kTop);
  } else {
    constexpr u32 kUpperExponent = 0x78007800U;
    constexpr u32 kTwoTo120 = 0x7b807b80U;
    const u32 placed = (pick_bytes<High ? 0xb3a2 : 0x9180>(codes) << 4) & 0x87f087f0U;
    const u32 nan_exponent = ~(placed + kUpperExponent + 0x00100010U) & kUpperExponent;
    return multiply_bf16_pairs(placed | nan_exponent, kTwoTo120);
  }
}

}  // namespace warpfit::kernels
