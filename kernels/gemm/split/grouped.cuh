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
    u32 index = blockIdx.x / static_cast<u32>(split.splits);
    const bool known = params.unsorted.ids != nullptr;
    if (!known) wait_for_previous_kernel();
#pragma unroll 1
    for (bool more = true; more; index += params.tile_stride) {
      const SplitTile tile = known ? find_early(params, index) : find(params, index);
      more = !tile.is_empty() && choose<0, Widest, Narrower...>(params, tile, index);
    }
    // Or a call with no tile could end before the previous kernel, and the next one would not wait for that.
    if (known) wait_for_previous_kernel();
  }

 private:
  __device__ __forceinline__ static GroupWalk walk(const GroupedSplitParams& params) {
    return {params.groups, params.split.epilogue.rows, Widest::kTokens, params.split.raster.columns};
  }

  /// While the previous kernel runs, so that the block gets ready and memory stays busy.
  __device__ __forceinline__ static SplitTile find_early(const GroupedSplitParams& params, u32 index) {
    const u32 columns = params.split.raster.columns;
    const GroupRows rows = rows_of_tile(params.unsorted, params.groups.count, Widest::kTokens, index / columns);
    const SplitTile tile{rows.first, rows.end(), static_cast<int>(index % columns), rows.group};
    if (!tile.is_empty() && threadIdx.x == 0) Widest::prefetch(params.split, tile);
    __syncwarp();
    return tile;
  }

  __device__ __forceinline__ static SplitTile find(const GroupedSplitParams& params, u32 index) {
    const SplitParams& split = params.split;
    const auto [rows, within] = walk(params).template find<4>(index);
    if (rows.count == 0) return {};
    const TileIndex tile = tile_in_group(split.raster, rows.count, Widest::kTokens, within);
    return {rows.first + (tile.row * Widest::kTokens), rows.end(), tile.column, rows.group};
  }

  /// Returns whether the block has another tile. The last warp, which finishes early, finds that out.
  template <int Index, class Gemm, class... Rest>
  __device__ __forceinline__ static bool choose(const GroupedSplitParams& params, SplitTile tile, u32 index) {
    if constexpr (sizeof...(Rest) > 0) {
      if (2 * (tile.end_row - tile.first_row) <= Gemm::kTokens) return choose<Index + 1, Rest...>(params, tile, index);
    }
    // Rows past x's end would be filled in slowly, so the last tiles start early instead.
    tile.lead = tile.first_row - max(min(tile.first_row, params.split.epilogue.rows - Gemm::kTokens), 0);
    tile.first_row -= tile.lead;
    Gemm::run(params.split, params.x[Index], tile);
    if (params.tile_stride == 0) return false;
    const bool is_last = warp_index() == (blockDim.x / kWarp) - 1;
    const GroupWalk::Found next = is_last ? walk(params).find(index + params.tile_stride) : GroupWalk::Found{};
    if (__syncthreads_or(next.rows.count) == 0) return false;
    Gemm::retire();
    return true;
  }
};

}  // namespace warpfit::kernels
