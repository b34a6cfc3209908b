#pragma once

#include "kernels/gemm/config.hpp"
#include "kernels/parts/elements.cuh"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// Rows past the operand's end take its last row's scale; their products are never stored.
template <Type T>
__device__ __forceinline__ const u8* scale_address(const Scales& scales, int row, int rows, int k_block) {
  return address_of<T>(scales.view, min(row, rows - 1) >> scales.row_shift, k_block);
}

/// One warp brings `Count` scales of one block of K into a stage, as floats. `row_of` gives each one's row. FP32
/// scales of any stride travel asynchronously, so the warp runs as far ahead as the copy engine does.
template <Type T, int Count, class RowOf>
__device__ __forceinline__ void stage_scales(u32 destination, const Scales& scales, int rows, int k_block,
                                             RowOf row_of) {
  constexpr int kRounds = ceil_div(Count, kWarp);
  u32 bits[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int index = (round * kWarp) + lane_index();
    const u8* source = scale_address<T>(scales, row_of(index), rows, k_block);
    if constexpr (T != Type::fp32) {
      bits[round] = load_bits<T>(source);
    } else if (index < Count) {
      copy_word_async(destination + (4 * index), source);
    }
  }
  if constexpr (T != Type::fp32) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int index = (round * kWarp) + lane_index();
      if (index < Count) store_shared(destination + (4 * index), to_float<T>(bits[round]));
    }
  }
}

/// Each lane's one arrival for the scales that it staged. `Converted` says that some were not FP32.
template <bool Converted>
__device__ __forceinline__ void arrive_with_scales(Barrier barrier) {
  if constexpr (Converted) {
    wait_for_copied_words();
    barrier.arrive();
  } else {
    barrier.arrive_after_copies();
  }
}

}  // namespace warpfit::kernels
