#pragma once

#include "kernels/parts/types.hpp"

// A warp's matrix instructions, summing in FP32. Operands run along K, unless said otherwise.
namespace warpfit::kernels {

/// 16 x 8 sums over 32 bytes of K. `top` holds rows 0 to 7 and `bottom` the rest; word i is of the i-th 16 bytes.
/// Needs `bf16_tensor_cores`, and for E4M3 `fp8_mma`.
template <Type T>
__device__ __forceinline__ void mma_32_bytes(float (&d)[4], const u32 (&top)[2], const u32 (&bottom)[2],
                                             const u32 (&b)[2]) {
#define WARPFIT_MMA(kind)                                                                             \
  asm("mma.sync.aligned." kind ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                \
      : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(b[0]), "r"(b[1]))
  if constexpr (T == Type::fp16) WARPFIT_MMA("m16n8k16.row.col.f32.f16.f16");
  if constexpr (T == Type::bf16) WARPFIT_MMA("m16n8k16.row.col.f32.bf16.bf16");
  if constexpr (T == Type::e4m3) WARPFIT_MMA("m16n8k32.row.col.f32.e4m3.e4m3");
#undef WARPFIT_MMA
}

/// Half of that, in fp16. Needs `load_matrix`.
__device__ __forceinline__ void mma_16_bytes(float (&d)[4], u32 top, u32 bottom, u32 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(top), "r"(bottom), "r"(b));
}

/// Four separate 8 x 8 sums over four fp16 values, one for each pair of quads that lie 16 lanes apart. Of an operand
/// that runs across K, lane l holds four rows at K = l % 4.
template <bool LeftAcross = false, bool RightAcross = false>
__device__ __forceinline__ void mma_quad_pairs(float (&d)[8], const u32* a, const u32* b) {
#define WARPFIT_MMA(layouts)                                                                           \
  asm("mma.sync.aligned.m8n8k4." layouts                                                               \
      ".f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "                      \
      "{%0, %1, %2, %3, %4, %5, %6, %7};"                                                              \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]) \
      : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]))
  if constexpr (!LeftAcross && !RightAcross) WARPFIT_MMA("row.col");
  if constexpr (!LeftAcross && RightAcross) WARPFIT_MMA("row.row");
  if constexpr (LeftAcross && !RightAcross) WARPFIT_MMA("col.col");
  if constexpr (LeftAcross && RightAcross) WARPFIT_MMA("col.row");
#undef WARPFIT_MMA
}

}  // namespace warpfit::kernels
