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
    // All is counted from the end.
    const auto [block, slice] = (kWhole ? Divisor{} : order.slices).divide(order.blocks - 1 - blockIdx.x);
    const auto [section, within] = order.section_blocks.divide(block);
    const u32 left = order.strips - (section * order.section.value);
    const Divisor strips = left < order.section.value ? order.short_section : order.section;
    const auto [turn, later_strips] = strips.divide(within);
    const auto [index, head_block] = order.head_blocks.divide(left - 1 - later_strips);
    const auto [slot, part] = (C.partial() ? order.splits : Divisor{}).divide(turn);

    const bool packed = Ragged && p.sequences.q_offsets.data != nullptr;
    constexpr int kQueries = C.tiling().queries;
    tile = packed
               ? OuterTile::at(p.sequences, static_cast<int>(slot), kQueries, false)
               : OuterTile::of<Ragged>(p.sequences, static_cast<int>(index), static_cast<int>(slot), kQueries, false);
    stray = Ragged && tile.sequence.is_stray(p.sequences);
    if (stray) tile.sequence.index = 0;
    first_head = static_cast<int>(head_block) * C.fold;
    kv_head = static_cast<int>(order.group.divide(first_head).quotient);
    split = static_cast<int>(part);
    first_column = static_cast<int>(slice) * C.width;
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
