#pragma once

#include "kernels/parts/elements.cuh"
#include "kernels/parts/fp8_rounding.cuh"
#include "kernels/prepare/stack.cuh"
#include "kernels/ptx/copy.cuh"

namespace warpfit::kernels {

/// Rounds x to FP8 in 1x128 blocks. `Aligned` promises row-major x and values whose rows, and their length, allow 8
/// elements an access. Unless `Stacked`, there is one matrix, and the grid covers it.
template <Features F, Type T, bool Aligned, bool Stacked>
class RoundRows {
 public:
  __device__ __forceinline__ static void run(const RoundRowsParams& p) {
    if constexpr (Stacked) {
      for_each_piece<F.dependent_launch>(p.stack, p.blocks_per_row * kLanesPerScale,
                                         [&](int matrix, u32 rows, u32 index) {
                                           RoundRowsParams one = p;
                                           one.x = matrix_in<T>(p.x, matrix);
                                           one.values = matrix_in<Type::e4m3>(p.values, matrix);
                                           one.scales = matrix_in<Type::fp32>(p.scales, matrix);
                                           one.stack.rows = rows;
                                           round(one, seat_of(p, index / kLanesPerScale));
                                         });
    } else {
      const Seat seat = seat_of(p, (blockIdx.x * kRoundedPerThreadBlock) + (threadIdx.x / kLanesPerScale));
      const int column = column_of(seat.block, seat.part, 0);
      if (seat.part < 2 && has_row(p, seat.row) && column < p.columns)
        prefetch_line(address_of<T>(p.x, seat.row, column));
      wait_for_previous_kernel<F.dependent_launch>();
      let_next_kernel_start<F.dependent_launch>();
      round(p, seat);
    }
  }

 private:
  struct Seat {
    int row;
    int block;
    int part;
  };

  __device__ __forceinline__ static Seat seat_of(const RoundRowsParams& p, u32 index) {
    return {static_cast<int>(index / p.blocks_per_row), static_cast<int>(index % p.blocks_per_row),
            lane_index() % kLanesPerScale};
  }

  __device__ __forceinline__ static bool has_row(const RoundRowsParams& p, int row) {
    return row < static_cast<int>(p.stack.rows);
  }

  __device__ __forceinline__ static void round(const RoundRowsParams& p, const Seat& seat) {
    const auto [row, block, part] = seat;
    float values[2][8];
#pragma unroll
    for (int half = 0; half < 2; ++half) load(p, row, column_of(block, half, part), values[half]);
    const RoundedBlock result = round_block<F.fp8_convert>(values);
    if (!has_row(p, row)) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) store(p, row, column_of(block, half, part), result.halves[half]);
    store_if<Type::fp32>(part == 0, address_of<Type::fp32>(p.scales, row, block), result.scale);
  }

  __device__ __forceinline__ static int column_of(int block, int half, int part) {
    return (block * kScaleBlock) + (64 * half) + (8 * part);
  }

  __device__ __forceinline__ static void load(const RoundRowsParams& p, int row, int column, float (&values)[8]) {
    if constexpr (Aligned) {
      const bool inside = has_row(p, row) && column < p.columns;
      const u8* address = address_of<T>(View{p.x.data, p.x.row_stride, 1}, row, column);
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
        values[i] = has_row(p, row) && column + i < p.columns ? load_element<T>(p.x, row, column + i) : 0.0F;
      }
    }
  }

  __device__ __forceinline__ static void store(const RoundRowsParams& p, int row, int column, uint2 codes) {
    if constexpr (Aligned) {
      u8* address = address_of<Type::e4m3>(View{p.values.data, p.values.row_stride, 1}, row, column);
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
