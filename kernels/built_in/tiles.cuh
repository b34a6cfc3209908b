#pragma once

#include "kernels/built_in/linear.hpp"
#include "kernels/gemm/groups.cuh"

// Which tiles a thread block of the simt family computes, for a dense product or a grouped one.
namespace warpfit::kernels {

struct Tile {
  int group;
  u32 row;
  u32 end_row;  ///< Of its group. It is 0 past the last tile.
  u32 column;
  u32 first_k;
  u32 depth;

  /// Starts at the tile's part of K. Only plain operands have parts.
  [[nodiscard]] __device__ __forceinline__ ScaledView operand(const ScaledView& whole) const {
    ScaledView view = in_group(whole, group);
    view.values = advanced(view.values, first_k * view.values.column_stride);
    return view;
  }

  [[nodiscard]] __device__ __forceinline__ Epilogue epilogue(const SimtLinearParams& params) const {
    Epilogue own = in_group(params.epilogue, group);
    own.rows = end_row;
    return own;
  }

  /// What its sums must be multiplied by.
  [[nodiscard]] __device__ __forceinline__ float global_scale(const SimtLinearParams& params) const {
    return global_scale_of(operand(params.x)) * global_scale_of(operand(params.weight));
  }
};

/// Called by a whole warp. Tiles that run together come from `band` rows of tiles, so that they share operands in L2.
__device__ __forceinline__ Tile find_tile(const SimtLinearParams& params, SimtTile shape, u32 band, u32 index) {
  const GroupParams& groups = params.groups;
  const auto tiles_down = [&](const GroupRows& rows) { return ceil_div<u32>(rows.count, shape.rows); };
  GroupRows rows{0, 0, static_cast<int>(params.epilogue.rows)};
  GroupRows part{0, 0, static_cast<int>(params.depth)};
  if (groups.kind == Grouping::none || groups.kind == Grouping::depth) {
    const u32 per_matrix = tiles_down(rows) * params.tiles_across;
    if (index / per_matrix >= max(groups.count, 1)) return {};
    rows.group = static_cast<int>(index / per_matrix);
    index %= per_matrix;
    if (groups.kind == Grouping::depth) part = rows_of_span(groups, rows.group, part.count);
  } else {
    const GroupWalk::Found found = GroupWalk(groups, rows.count, shape.rows, params.tiles_across).find(index);
    if (found.rows.count == 0) return {};
    rows = found.rows;
    index = found.index;
  }
  band = min(band, tiles_down(rows));
  const u32 top = index / (band * params.tiles_across) * band;
  const u32 in_band = index % (band * params.tiles_across);
  const u32 height = min(band, tiles_down(rows) - top);
  return {rows.group,
          rows.first + (top + in_band % height) * shape.rows,
          static_cast<u32>(rows.end()),
          in_band / height * tile_columns(params.epilogue, shape.width),
          static_cast<u32>(part.first),
          static_cast<u32>(part.count)};
}

/// The tile lies in shared memory, so that what only the epilogue needs takes no registers from the main loop.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const SimtLinearParams& params, SimtTile shape, u32 band,
                                              const Visit& visit) {
  __shared__ Tile tile;
#pragma unroll 1
  for (u32 index = blockIdx.x;; index += gridDim.x) {
    __syncthreads();
    if (threadIdx.x < kWarp) {
      const Tile found = find_tile(params, shape, band, index);
      if (threadIdx.x == 0) tile = found;
    }
    __syncthreads();
    if (tile.end_row == 0) return;
    visit(tile);
  }
}

}  // namespace warpfit::kernels
