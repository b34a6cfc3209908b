#pragma once

#include "kernels/gemm/config.hpp"
#include "kernels/parts/elements.cuh"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// `T.rows` rows of an operand, and 128 bytes of K at a time. Row r, for r a multiple of 64, starts 128 r bytes into
/// the staged tile whether or not the operand is transposed.
template <TileConfig T>
struct OperandTile {
  static constexpr int kBoxRows = T.box_rows();
  static constexpr int kBoxes = T.rows / kBoxRows;
  /// From one wgmma step's operand to the next.
  static constexpr int kStepBytes = T.transposed ? 16 * kRowBytes : 32;

  int first_row;
  int second_half = 0;  ///< Where a gated weight's second half starts.

  /// The operand's row that stands at `tile_row`.
  [[nodiscard]] __device__ __forceinline__ int source_row(int tile_row) const {
    constexpr int kHalf = T.rows / 2;
    return first_row + (T.gated && tile_row >= kHalf ? second_half + tile_row - kHalf : tile_row);
  }

  /// Partners take the boxes in turn, and each sends its own to both.
  __device__ __forceinline__ void load(const TensorMap& map, int k, u32 destination, Barrier barrier,
                                       CachePolicy policy) const {
    constexpr int kBoxBytes = kBoxRows * kRowBytes;
    if constexpr (T.partner == 0) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box)
        load_box(destination + (box * kBoxBytes), map, corner(box, k), barrier, policy);
    } else {
      const int rank = static_cast<int>(blockIdx.x % T.cluster);
      const int first_box = (rank / T.partner) % 2;
#pragma unroll
      for (int pair = 0; pair < kBoxes; pair += 2) {
        const int box = pair + first_box;
        if (kBoxes % 2 != 0 && box == kBoxes) break;
        multicast_box(destination + (box * kBoxBytes), map, corner(box, k), barrier,
                      (1 << rank) | (1 << (rank ^ T.partner)));
      }
    }
  }

  /// The first `threads` threads ask L2 for some blocks of K, which keeps memory busy while the previous kernel ends.
  /// This starts sooner than the copy engine's own prefetch. A transposed operand is left alone.
  template <Type Element>
  __device__ __forceinline__ void prefetch(const View& rows, int columns, int first_block, int blocks,
                                           int threads) const {
    if (T.transposed || blocks == 0) return;
    const int last_row = (T.gated ? 2 * columns : columns) - 1;
#pragma unroll 1
    for (u32 line = threadIdx.x; line < blocks * T.rows; line += threads) {
      const int row = min(source_row(static_cast<int>(line / blocks)), last_row);
      prefetch_line(address_of<Element>(rows, row, 0) +
                    ((first_block + (line % blocks)) * static_cast<i64>(kRowBytes)));
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Corner corner(int box, int k) const {
    const int row = source_row(box * kBoxRows);
    return T.transposed ? Corner{row, k} : Corner{k, row};
  }
};

}  // namespace warpfit::kernels
