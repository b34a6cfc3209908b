#pragma once

#include "kernels/gemm/config.hpp"
#include "kernels/ptx/copy.cuh"

namespace warpfit::kernels {

struct TileIndex {
  int row;
  int column;
};

/// Tiles that run together form a near square, so they share operands in L2. Odd bands run backward, and so start on
/// the weights that the last band left there.
__device__ __forceinline__ TileIndex tile_at(const Raster& raster, u32 index) {
  const u32 band = index / (raster.band * raster.columns);
  const u32 first_row = band * raster.band;
  const u32 height = min(raster.band, raster.rows - first_row);
  const u32 within = index - (first_row * raster.columns);
  const u32 column = within / height;
  return {static_cast<int>(first_row + (within % height)),
          static_cast<int>(band % 2 == 0 ? column : raster.columns - 1 - column)};
}

/// The same within a group of `rows` rows, in tiles of `height`. The raster's own rows are only what a group is
/// expected to have.
__device__ __forceinline__ TileIndex tile_in_group(const Raster& raster, int rows, int height, u32 index) {
  return tile_at({static_cast<u32>(ceil_div(rows, height)), raster.columns, raster.band}, index);
}

/// A weight that is read once must not push x, the output and the code out of L2.
__device__ __forceinline__ CachePolicy weight_policy_for(const Raster& raster) {
  return raster.rows == 1 ? CachePolicy::read_once() : CachePolicy::normal();
}

}  // namespace warpfit::kernels
