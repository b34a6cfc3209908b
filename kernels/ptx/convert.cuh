#pragma once

#include "kernels/parts/types.hpp"

namespace warpfit::kernels {

struct Pair {
  float low;
  float high;
};

/// One fp16 or bf16 value.
template <Type T>
__device__ __forceinline__ float widen(u16 bits) {
  if constexpr (T == Type::bf16) return __uint_as_float(static_cast<u32>(bits) << 16);
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

template <Type T>
__device__ __forceinline__ Pair widen_pair(u32 bits) {
  if constexpr (T == Type::bf16) return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000U)};
  return {widen<T>(static_cast<u16>(bits)), widen<T>(static_cast<u16>(bits >> 16))};
}

/// Rounds to two fp16 or bf16 values. `AtOnce`, and so bf16, needs `bf16_tensor_cores`.
template <Type T, bool AtOnce = true>
__device__ __forceinline__ u32 narrow_pair(float low, float high) {
  u32 bits = 0;
  if constexpr (!AtOnce) {
    static_assert(T == Type::fp16);
    asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(bits)
        : "f"(low), "f"(high));
  } else if constexpr (T == Type::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(low), "f"(high));
  }
  return bits;
}

/// Rounds to four saturated E4M3 values. Needs `fp8_convert`.
__device__ __forceinline__ u32 narrow_to_e4m3(float first, float second, float third, float fourth) {
  u32 bits = 0;
  asm("{ .reg .b16 low, high;\n"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high}; }"
      : "=r"(bits)
      : "f"(first), "f"(second), "f"(third), "f"(fourth));
  return bits;
}

/// Two E4M3 values as two fp16 or bf16 values, exactly. Needs `fp8_convert`.
template <Type T>
__device__ __forceinline__ u32 decode_e4m3_pair(u16 codes) {
  u32 halves = 0;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(codes));
  if constexpr (T == Type::fp16) return halves;
  const Pair wide = widen_pair<Type::fp16>(halves);
  return __byte_perm(__float_as_uint(wide.low), __float_as_uint(wide.high), 0x7632);
}

/// Each nibble of `Selector` picks a byte of `word`, 4 picks zero, and adding 8 spreads that byte's sign instead.
template <u32 Selector>
__device__ __forceinline__ u32 pick_bytes(u32 word) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "n"(Selector));
  return word;
}

/// Needs `bf16_tensor_cores`.
__device__ __forceinline__ u32 multiply_bf16_pairs(u32 first, u32 second) {
  constexpr u32 kMinusZeros = 0x80008000U;
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(first) : "r"(second), "r"(kMinusZeros));
  return first;
}

template <Type T>
__device__ __forceinline__ u32 multiply_pairs(u32 first, u32 second) {
  if constexpr (T == Type::bf16) return multiply_bf16_pairs(first, second);
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(first) : "r"(second));
  return first;
}

/// In this form, the assembler folds it into a multiplication's operand.
template <bool High>
__device__ __forceinline__ u32 repeat_half(u32 pair) {
  if constexpr (High) asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h}; }" : "+r"(pair));
  if constexpr (!High) asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l}; }" : "+r"(pair));
  return pair;
}

/// The bits of `Mask` from `ones`, and the others from `zeros`. The compiler would split this into two instructions.
template <u32 Mask>
__device__ __forceinline__ u32 select_bits(u32 ones, u32 zeros) {
  asm("lop3.b32 %0, %0, %1, %2, 0xe4;" : "+r"(ones) : "r"(zeros), "n"(Mask));
  return ones;
}

}  // namespace warpfit::kernels
