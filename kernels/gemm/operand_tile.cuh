#pragma once

#include "kernels/gemm/config.hpp"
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

  /// Sharers take the boxes in turn, and each sends its own to all.
  __device__ __forceinline__ void load(const TensorMap& map, int k, u32 destination, Barrier barrier,
                                       CachePolicy policy) const {
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const u32 place = destination + (box * kBoxRows * kRowBytes);
      if constexpr (T.sharers == 1) {
        load_box(place, map, corner(box, k), barrier, policy);
      } else if (box % T.sharers == cluster_rank()) {
        multicast_box(place, map, corner(box, k), barrier, (1 << T.sharers) - 1);
      }
    }
  }

  __device__ __forceinline__ void prefetch(const TensorMap& map, int k) const {
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) prefetch_box(map, corner(box, k));
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Corner corner(int box, int k) const {
    const int row = source_row(box * kBoxRows);
    return T.transposed ? Corner{row, k} : Corner{k, row};
  }
};

}  // namespace warpfit::kernels
