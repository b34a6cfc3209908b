#pragma once

#include "kernels/gemm/config.hpp"
#include "kernels/parts/elements.cuh"
#include "kernels/ptx/copy.cuh"

namespace warpfit::kernels {

/// `T.rows` rows of an operand, and 128 bytes of K at a time. Row r, for r a multiple of 64, starts 128 r bytes into
/// the staged tile whether or not the operand is transposed.
///
/// Rows past the operand's end are not copied: the whole chip zero-fills only about four such rows a cycle. What is
/// left in their place reaches only outputs that are never stored. A grouped operand's boxes are whole, since its
/// rows mostly end where the next group's start.
template <TileConfig T>
class OperandTile {
 public:
  /// From one wgmma step's operand to the next.
  static constexpr int kStepBytes = T.transposed ? 16 * kRowBytes : 32;

  /// `rows` is where the operand's end, or its group's, or those of each half of a gated weight.
  __device__ __forceinline__ OperandTile(int first_row, int rows, int group = 0)
      : first_row_(first_row), rows_(rows), group_(group) {}

  [[nodiscard]] __device__ __forceinline__ int rows() const { return rows_; }
  [[nodiscard]] __device__ __forceinline__ int group() const { return T.grouped ? group_ : 0; }
  [[nodiscard]] __device__ __forceinline__ int first_row() const { return first_row_; }

  /// The operand's row that stands at `tile_row`, or one near it if that is past the end.
  [[nodiscard]] __device__ __forceinline__ int source_row(int tile_row) const {
    const int row = min(first_row_ + (tile_row % kHalf), rows_ - 1);
    return T.interleaved ? (2 * row) + (tile_row / kHalf) : row + (tile_row >= kHalf ? rows_ : 0);
  }

  template <Type Scale>
  [[nodiscard]] __device__ __forceinline__ const u8* scale_at(const Scales& scales, int tile_row, int block) const {
    return scale_address<Scale>(scales, source_row(tile_row), block) +
           (group() * scales.view.group_stride * kBytes<Scale>);
  }

  /// What `load` brings to the block, from itself and its partner.
  [[nodiscard]] __device__ __forceinline__ int bytes() const {
    if constexpr (T.grouped) return T.rows * kRowBytes;
    const int rows = max(0, min(kHalf, rows_ - first_row_));
    return (T.transposed ? ceil_div(rows, kBoxRows) * kBoxRows : rows) * (T.rows / kHalf) * kRowBytes;
  }

  __device__ __forceinline__ void prefetch_maps(const OperandMaps& maps) const {
    if (rows_ >= kBoxRows || T.transposed || T.grouped) prefetch_map(maps.whole);
    if (rows_ % kBoxRows != 0 && !T.transposed && !T.grouped) prefetch_map(maps.tail);
  }

  /// Partners take the boxes in turn, and each sends its own to both.
  __device__ __forceinline__ void load(const OperandMaps& maps, int k, u32 destination, Barrier barrier,
                                       CachePolicy policy) const {
    const int rank = static_cast<int>(blockIdx.x % T.cluster);
    for_each_box(maps, k, [&](const TensorMap& map, const auto& corner, int tile_row) {
      const u32 place = destination + (tile_row * kRowBytes);
      if constexpr (T.partner == 0) {
        load_box(place, map, corner, barrier, policy);
      } else {
        multicast_box(place, map, corner, barrier, (1 << rank) | (1 << (rank ^ T.partner)), policy);
      }
    });
  }

  /// Asks L2 for what `load` would copy.
  __device__ __forceinline__ void prefetch_boxes(const OperandMaps& maps, int k, CachePolicy policy) const {
    for_each_box(maps, k, [&](const TensorMap& map, const auto& corner, int) { prefetch_box(map, corner, policy); });
  }

  /// The first `threads` threads ask L2 for some blocks of K, which keeps memory busy while the previous kernel ends.
  /// This starts sooner than the copy engine's own prefetch. A transposed operand is left alone, and so is a grouped
  /// one, whose group is seldom known until that kernel has ended.
  template <Type Element>
  __device__ __forceinline__ void prefetch(const View& operand, int first_block, int blocks, int threads) const {
    if constexpr (!T.transposed && !T.grouped) {
#pragma unroll 1
      for (u32 line = threadIdx.x; line < blocks * T.rows; line += threads) {
        const i64 block = first_block + (line % blocks);
        prefetch_line(address_of<Element>(operand, source_row(static_cast<int>(line / blocks)), 0) +
                      (block * kRowBytes));
      }
    }
  }

 private:
  static constexpr int kBoxRows = T.box_rows();
  static constexpr int kHalf = T.gated ? T.rows / 2 : T.rows;

  template <class Visit>
  __device__ __forceinline__ void for_each_box(const OperandMaps& maps, int k, const Visit& visit) const {
    constexpr int kTurns = T.partner == 0 ? 1 : 2;
    const int rank = static_cast<int>(blockIdx.x % T.cluster);
#pragma unroll
    for (int first = 0; first < T.rows; first += kTurns * kBoxRows) {
      const int tile_row = first + ((rank & T.partner) != 0 ? kBoxRows : 0);
      const int rows_left = rows_ - first_row_ - (tile_row % kHalf);
      if (tile_row >= T.rows || (rows_left <= 0 && !T.grouped)) continue;
      if constexpr (T.grouped) {
        const int row = first_row_ + (tile_row % kHalf);
        const int corner[4] = {T.transposed ? row : k, T.transposed ? k : row, tile_row / kHalf, group_};
        visit(maps.whole, corner, tile_row);
      } else {
        visit(T.transposed || rows_left >= kBoxRows ? maps.whole : maps.tail,
              T.transposed ? Corner{source_row(tile_row), k} : Corner{k, source_row(tile_row)}, tile_row);
      }
    }
  }

  int first_row_;
  int rows_;
  int group_;
};

}  // namespace warpfit::kernels
