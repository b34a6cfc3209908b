#pragma once

#include "kernels/gemm/groups.cuh"
#include "kernels/gemm/split/kernel.cuh"

namespace warpfit::kernels {

/// Only the device knows how many rows a group has. So each block finds its tile, and then becomes whichever of these
/// `SplitGemm`s, widest first, has the fewest tokens that hold it.
template <class Widest, class... Narrower>
class GroupedSplitGemm {
 public:
  __device__ __forceinline__ static void run(const GroupedSplitParams& params) {
    const SplitParams& split = params.split;
    if (threadIdx.x == 0) prefetch_map(split.weight.whole);
    if (threadIdx.x <= sizeof...(Narrower)) prefetch_map(params.x[threadIdx.x].whole);
    wait_for_previous_kernel();
    const auto [rows, index] = GroupWalk(params.groups, split.epilogue.rows, Widest::kTokens, split.raster.columns)
                                   .find<4>(blockIdx.x / static_cast<u32>(split.splits));
    if (rows.count == 0) return;
    const TileIndex tile = tile_in_group(split.raster, rows.count, Widest::kTokens, index);
    choose<0, Widest, Narrower...>(params,
                                   {rows.first + (tile.row * Widest::kTokens), rows.end(), tile.column, rows.group});
  }

 private:
  template <int Index, class Gemm, class... Rest>
  __device__ __forceinline__ static void choose(const GroupedSplitParams& params, SplitTile tile) {
    if constexpr (sizeof...(Rest) > 0) {
      if (2 * (tile.end_row - tile.first_row) <= Gemm::kTokens) return choose<Index + 1, Rest...>(params, tile);
    }
    // Rows past x's end would be filled in slowly, so the last tiles start early instead.
    tile.lead = tile.first_row - max(min(tile.first_row, params.split.epilogue.rows - Gemm::kTokens), 0);
    tile.first_row -= tile.lead;
    Gemm::run(params.split, params.x[Index], tile);
  }
};

}  // namespace warpfit::kernels
