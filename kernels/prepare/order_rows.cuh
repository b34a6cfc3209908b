#pragma once

#include "kernels/parts/fp4_decoding.cuh"
#include "kernels/prepare/stack.cuh"

namespace warpfit::kernels {

/// Copies 16-bit rows of whole, aligned vectors into `order_for_fp4`, and pads them with zeros.
struct OrderRows {
  __device__ __forceinline__ static void run(const WidenParams& p) {
    for_each_piece<true>(p.stack, p.pieces_per_row, [&](int matrix, u32 rows, u32 index) {
      const u32 row = index / p.pieces_per_row;
      const u32 column = index % p.pieces_per_row * kOrderedPerThread;
      if (row >= rows) return;
      const auto start_in = [&](const TypedView& view) {
        return reinterpret_cast<uint4*>(static_cast<u16*>(view.data) + (matrix * view.group_stride) +
                                        (row * view.row_stride) + column);
      };
      uint4 eights[4]{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (column + (8 * i) < p.columns) eights[i] = start_in(p.source.values)[i];
      }
      order_for_fp4(eights);
#pragma unroll
      for (int i = 0; i < 4; ++i) start_in(p.destination)[i] = eights[i];
    });
  }
};

}  // namespace warpfit::kernels
