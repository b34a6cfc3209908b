#pragma once

#include "kernels/gemm/groups.cuh"
#include "kernels/gemm/persistent/config.hpp"
#include "kernels/gemm/raster.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// A tile's first row and column in the output.
struct Origin {
  int row;
  int column;
  int group = 0;
  int end = 0;  ///< Of the group's rows. Only a grouped product sets these two.
};

/// Where this block's part of a cluster's tile starts, counted from the first tile.
template <PersistentConfig C>
__device__ __forceinline__ Origin origin_of(TileIndex tile) {
  constexpr int kHeight = C.height();
  constexpr int kWidth = C.out_width();
  constexpr int kCluster = C.cluster();
  const int rank = static_cast<int>(blockIdx.x % kCluster);
  return {((tile.row * C.cluster_rows) + (rank % C.cluster_rows)) * kHeight,
          ((tile.column * C.cluster_columns) + (rank / C.cluster_rows)) * kWidth};
}

/// The tiles of one dense product that fall to this block. Every role walks the same list.
template <PersistentConfig C>
class DenseSchedule {
 public:
  __device__ __forceinline__ explicit DenseSchedule(const PersistentParams& params)
      : raster_(params.raster), index_(blockIdx.x / kCluster) {}

  [[nodiscard]] __device__ __forceinline__ bool done() const { return index_ >= raster_.rows * raster_.columns; }
  __device__ __forceinline__ void advance() { index_ += gridDim.x / kCluster; }

  [[nodiscard]] __device__ __forceinline__ Origin origin() const { return origin_of<C>(tile_at(raster_, index_)); }

 private:
  static constexpr int kCluster = C.cluster();
  const Raster& raster_;
  u32 index_;
};

/// The same for a grouped product, whose list may be empty. Whole warps walk it.
template <PersistentConfig C>
class GroupedSchedule {
 public:
  __device__ __forceinline__ explicit GroupedSchedule(const PersistentParams& params)
      : raster_(params.raster),
        walk_(params.groups, params.epilogue.rows, kHeight, params.raster.columns),
        index_(blockIdx.x / kCluster) {
    wait_for_previous_kernel();
    find();
  }

  [[nodiscard]] __device__ __forceinline__ bool done() const { return origin_.end == 0; }
  [[nodiscard]] __device__ __forceinline__ Origin origin() const { return origin_; }
  __device__ __forceinline__ void advance() {
    index_ += gridDim.x / kCluster;
    find();
  }

 private:
  static constexpr int kCluster = C.cluster();
  static constexpr int kHeight = C.height() * C.cluster_rows;

  __device__ __forceinline__ void find() {
    const auto [rows, index] = walk_.find(index_);
    const Origin within = origin_of<C>(tile_in_group(raster_, max(rows.count, 1), kHeight, index));
    origin_ = {rows.first + within.row, within.column, rows.group, rows.end()};
  }

  const Raster& raster_;
  GroupWalk walk_;
  u32 index_;
  Origin origin_{};
};

}  // namespace warpfit::kernels
