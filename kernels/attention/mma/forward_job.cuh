#pragma once

#include "kernels/attention/mma/forward_config.hpp"
#include "kernels/attention/sequence.cuh"

namespace warpfit::kernels {

/// What one block does.
template <ForwardConfig C, bool Ragged>
struct ForwardJob {
  OuterTile tile;  ///< A stray sequence takes the index 0, so that whatever it indexes can be read.
  bool stray;
  int first_head;
  int kv_head;
  int split;
  int first_column;  ///< Of V.
  int columns;

  __device__ __forceinline__ explicit ForwardJob(const ForwardParams& params) {
    const AttentionParams& p = params.attention;
    const ForwardOrder& order = params.order;
    const u32 slices = kWhole ? 1 : order.slices;
    const u32 splits = C.out == Type::fp32 ? p.splits : 1;
    const u32 block = blockIdx.x / slices;
    // Sections are counted from the end, so that the short one does not come last.
    const u32 strip_blocks = order.tiles * splits;
    const u32 from_end = (order.strips * strip_blocks) - 1 - block;
    const u32 first_strip = from_end / (order.section * strip_blocks) * order.section;
    const u32 strips = min(order.section, order.strips - first_strip);
    const u32 within = from_end - (first_strip * strip_blocks);
    const u32 strip = order.strips - 1 - (first_strip + (within % strips));
    const u32 part = within / strips;

    const u32 slot = (strip / order.head_blocks * order.tiles) + (part / splits);
    tile = OuterTile::at<Ragged>(p.sequences, static_cast<int>(slot), C.tiling().queries, false);
    stray = Ragged && tile.sequence.is_stray(p.sequences);
    if (stray) tile.sequence.index = 0;
    first_head = static_cast<int>(strip % order.head_blocks) * C.fold;
    kv_head = first_head / p.group;
    split = static_cast<int>(part % splits);
    first_column = static_cast<int>(blockIdx.x % slices) * C.width;
    columns = min(C.width, (C.value_size > 0 ? C.value_size : p.value_size) - first_column);
  }

  [[nodiscard]] __device__ __forceinline__ int head_of(u32 row) const {
    return first_head + static_cast<int>(row % C.fold);
  }
  [[nodiscard]] __device__ __forceinline__ int query_of(u32 row) const {
    return tile.first + static_cast<int>(row / C.fold);
  }
  [[nodiscard]] __device__ __forceinline__ int rows() const { return tile.rows * C.fold; }

  /// Where a row lies in a grid that has `parts` heads for each of q's.
  [[nodiscard]] __device__ __forceinline__ i64 offset_in(const Grid& grid, u32 row, int parts = 1, int part = 0) const {
    return grid.offset(tile.sequence.index, (i64{head_of(row)} * parts) + part,
                       tile.sequence.queries.first + query_of(row));
  }

  __device__ __forceinline__ static int head_size(const AttentionParams& p) {
    return C.head_size > 0 ? C.head_size : p.head_size;
  }

 private:
  static constexpr bool kWhole = C.value_size > 0 && C.value_size <= C.width;
};

}  // namespace warpfit::kernels
