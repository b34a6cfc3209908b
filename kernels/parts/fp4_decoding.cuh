#pragma once

#include "kernels/ptx/convert.cuh"

// E2M1 to fp16 or bf16, exactly, on any chip. A code's bits move to the sign, the two lowest bits of the exponent and
// the highest of the fraction. That leaves it too small by a power of two, which its block's scale makes up for.
namespace warpfit::kernels {

/// What a placed value must be multiplied by.
template <Type T>
inline constexpr float kPlacedUnit = T == Type::fp16 ? 0x1p14F : 0x1p126F;

/// Which of eight values share a word. Value 0 is the lowest nibble.
enum class Pairing : u8 {
  natural,  ///< Word i holds values 2i and 2i + 1: 13 instructions in fp16, and 15 in bf16.
  apart,    ///< Word i holds values i and i + 4: 11 instructions. The other operand needs `pair_apart`.
};

/// Eight 16-bit values, from their natural order.
__device__ __forceinline__ void pair_apart(u32 (&pairs)[4]) {
  const u32 natural[4]{pairs[0], pairs[1], pairs[2], pairs[3]};
#pragma unroll
  for (int i = 0; i < 4; ++i)
    pairs[i] = __byte_perm(natural[i / 2], natural[2 + (i / 2)], i % 2 == 0 ? 0x5410 : 0x7632);
}

/// `ldmatrix` gives lane t of a row values 8t to 8t + 7 of each 32, so wgmma meets FP4 `apart` in an order of its own.
/// A product does not mind the order of K: this puts 32 values of the other operand in the same.
__device__ __forceinline__ void order_for_fp4(uint4 (&eights)[4]) {
  u32 pairs[4][4];
#pragma unroll
  for (int t = 0; t < 4; ++t) {
    pairs[t][0] = eights[t].x;
    pairs[t][1] = eights[t].y;
    pairs[t][2] = eights[t].z;
    pairs[t][3] = eights[t].w;
    pair_apart(pairs[t]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) eights[i] = {pairs[0][i], pairs[1][i], pairs[2][i], pairs[3][i]};
}

template <Type T, Pairing P>
__device__ __forceinline__ void place_e2m1(u32 codes, u32 (&pairs)[4]) {
  if constexpr (T == Type::fp16) {
    constexpr u32 kSigns = 0x80808080U;
    constexpr u32 kKept = 0x8e008e00U;
    const u32 even = select_bits<kSigns>(codes << 4, codes << 1);
    const u32 odd = select_bits<kSigns>(codes, codes >> 3);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 apart = (i % 2 == 0 ? even : odd) << (i < 2 ? 8 : 0);
      pairs[i] = (P == Pairing::apart ? apart : __byte_perm(even, odd, 0x4400 + (0x1111 * i))) & kKept;
    }
  } else {
    // A sign lies seven bits above its exponent, so two codes fit each half without touching.
    constexpr u32 kSigns = 0x88008800U;
    constexpr u32 kKept = 0x81c081c0U;
    const u32 low = select_bits<kSigns>(codes << 8, codes << 2);
    const u32 high = select_bits<kSigns>(codes, codes >> 6);
    const u32 apart[4]{low << 4, low, high << 4, high};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 natural = __byte_perm(apart[2 * (i % 2)], apart[(2 * (i % 2)) + 1], i < 2 ? 0x5410 : 0x7632);
      pairs[i] = (P == Pairing::apart ? apart[i] : natural) & kKept;
    }
  }
}

}  // namespace warpfit::kernels
