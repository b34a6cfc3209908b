#pragma once

#include "kernels/parts/elements.cuh"
#include "kernels/prepare/stack.cuh"

namespace warpfit::kernels {

/// Writes any scales of x as the copy engine reads them: FP32, one for each row and block of K, column-major.
template <Type T>
struct GatherScales {
  __device__ __forceinline__ static void run(const GatherScalesParams& p) {
    for_each_piece<true>(p.stack, p.blocks, [&](int matrix, u32 rows, u32 index) {
      const u32 row = index % rows;
      const u32 block = index / rows;
      if (block >= p.blocks) return;
      *reinterpret_cast<float*>(address_of<Type::fp32>(matrix_in<Type::fp32>(p.destination, matrix), row, block)) =
          load_element<T>(matrix_in<T>(p.source.view, matrix), row >> p.source.row_shift, block);
    });
  }
};

}  // namespace warpfit::kernels
