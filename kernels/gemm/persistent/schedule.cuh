#pragma once

#include "kernels/gemm/persistent/config.hpp"
#include "kernels/gemm/raster.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// A tile's first row and column in the output.
struct Origin {
  int row;
  int column;
};

/// The tiles of one dense product that fall to this block. Every role walks the same list.
template <PersistentConfig C>
class DenseSchedule {
 public:
  __device__ __forceinline__ explicit DenseSchedule(const PersistentParams& params)
      : raster_(params.raster), index_(blockIdx.x / kCluster) {}

  [[nodiscard]] __device__ __forceinline__ bool done() const { return index_ >= raster_.rows * raster_.columns; }
  __device__ __forceinline__ void advance() { index_ += gridDim.x / kCluster; }

  [[nodiscard]] __device__ __forceinline__ Origin origin() const {
    constexpr int kHeight = C.height();
    constexpr int kWidth = C.out_width();
    const TileIndex tile = tile_at(raster_, index_);
    const int rank = static_cast<int>(blockIdx.x % kCluster);
    return {((tile.row * C.cluster_rows) + (rank % C.cluster_rows)) * kHeight,
            ((tile.column * C.cluster_columns) + (rank / C.cluster_rows)) * kWidth};
  }

 private:
  static constexpr int kCluster = C.cluster();
  const Raster& raster_;
  u32 index_;
};

}  // namespace warpfit::kernels
