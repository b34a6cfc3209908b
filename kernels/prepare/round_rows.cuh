#pragma once

#include "kernels/parts/elements.cuh"
#include "kernels/parts/fp8_rounding.cuh"
#include "kernels/prepare/params.hpp"
#include "kernels/ptx/copy.cuh"

namespace warpfit::kernels {

/// Rounds x to FP8 in 1x128 blocks. `Aligned` promises row-major x and values whose rows, and their length, allow 8
/// elements an access.
template <Features F, Type T, bool Aligned>
class RoundRows {
 public:
  __device__ __forceinline__ static void run(const RoundRowsParams& p) {
    const u32 index = (blockIdx.x * kRoundedPerThreadBlock) + (threadIdx.x / kLanesPerScale);
    const int row = static_cast<int>(index / p.blocks_per_row);
    const int block = static_cast<int>(index % p.blocks_per_row);
    const int part = lane_index() % kLanesPerScale;
    if (const int column = column_of(block, part, 0); part < 2 && row < p.rows && column < p.columns) {
      prefetch_line(address_of<T>(p.x, row, column));
    }
    wait_for_previous_kernel<F.dependent_launch>();
    let_next_kernel_start<F.dependent_launch>();

    float values[2][8];
#pragma unroll
    for (int half = 0; half < 2; ++half) load(p, row, column_of(block, half, part), values[half]);
    const RoundedBlock result = round_block<F.fp8_convert>(values);
    if (row >= p.rows) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) store(p, row, column_of(block, half, part), result.halves[half]);
    store_if<Type::fp32>(part == 0, address_of<Type::fp32>(p.scales, row, block), result.scale);
  }

 private:
  __device__ __forceinline__ static int column_of(int block, int half, int part) {
    return (block * kScaleBlock) + (64 * half) + (8 * part);
  }

  __device__ __forceinline__ static void load(const RoundRowsParams& p, int row, int column, float (&values)[8]) {
    if constexpr (Aligned) {
      const bool inside = row < p.rows && column < p.columns;
      const u8* address = address_of<T>({p.x.data, p.x.row_stride, 1}, row, column);
      if constexpr (T == Type::fp32) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float4 four = inside ? reinterpret_cast<const float4*>(address)[i] : float4{};
          values[4 * i] = four.x;
          values[(4 * i) + 1] = four.y;
          values[(4 * i) + 2] = four.z;
          values[(4 * i) + 3] = four.w;
        }
      } else {
        widen_eight<T>(inside ? *reinterpret_cast<const uint4*>(address) : uint4{}, values);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[i] = row < p.rows && column + i < p.columns ? load_element<T>(p.x, row, column + i) : 0.0F;
      }
    }
  }

  __device__ __forceinline__ static void store(const RoundRowsParams& p, int row, int column, uint2 codes) {
    if constexpr (Aligned) {
      u8* address = address_of<Type::e4m3>({p.values.data, p.values.row_stride, 1}, row, column);
      if (column < p.stored_columns) *reinterpret_cast<uint2*>(address) = codes;
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const u8 code = static_cast<u8>((i < 4 ? codes.x : codes.y) >> (8 * (i % 4)));
        if (column + i < p.stored_columns) *address_of<Type::e4m3>(p.values, row, column + i) = code;
      }
    }
  }
};

}  // namespace warpfit::kernels
