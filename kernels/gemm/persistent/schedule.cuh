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

/// The part of K that a tile sums.
struct Depth {
  int first;
  int blocks;
  int in_last_block = 0;  ///< Only where groups divide K: the rest of that block is another group's.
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
      : raster_(params.raster), k_blocks_(params.k_blocks), index_(blockIdx.x / kCluster) {}

  [[nodiscard]] __device__ __forceinline__ bool done() const { return index_ >= raster_.rows * raster_.columns; }
  __device__ __forceinline__ void advance() { index_ += gridDim.x / kCluster; }

  [[nodiscard]] __device__ __forceinline__ Origin origin() const { return origin_of<C>(tile_at(raster_, index_)); }
  [[nodiscard]] __device__ __forceinline__ Depth depth() const { return {0, k_blocks_}; }

 private:
  static constexpr int kCluster = C.cluster();
  const Raster& raster_;
  const int& k_blocks_;
  u32 index_;
};

/// The same for a grouped product, whose list may be empty. Whole warps walk it.
template <PersistentConfig C>
class GroupedSchedule {
 public:
  __device__ __forceinline__ explicit GroupedSchedule(const PersistentParams& params)
      : raster_(params.raster),
        k_blocks_(params.k_blocks),
        walk_(params.groups, params.epilogue.rows, kHeight, params.raster.columns),
        index_(blockIdx.x / kCluster) {
    wait_for_previous_kernel();
    find();
  }

  [[nodiscard]] __device__ __forceinline__ bool done() const { return origin_.end == 0; }
  [[nodiscard]] __device__ __forceinline__ Origin origin() const { return origin_; }
  [[nodiscard]] __device__ __forceinline__ Depth depth() const { return {0, k_blocks_}; }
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
  const int& k_blocks_;
  GroupWalk walk_;
  u32 index_;
  Origin origin_{};
};

/// The same where each group has a whole output, and a part of K.
template <PersistentConfig C>
class DepthSchedule {
 public:
  __device__ __forceinline__ explicit DepthSchedule(const PersistentParams& params)
      : params_(params), index_(blockIdx.x / kCluster) {
    wait_for_previous_kernel();
  }

  [[nodiscard]] __device__ __forceinline__ bool done() const { return index_ >= tiles() * params_.groups.count; }
  __device__ __forceinline__ void advance() { index_ += gridDim.x / kCluster; }

  [[nodiscard]] __device__ __forceinline__ Origin origin() const {
    const Origin within = origin_of<C>(tile_at(params_.raster, index_ % tiles()));
    return {within.row, within.column, group(), params_.epilogue.rows};
  }

  /// An empty group has one block, with nothing in it.
  [[nodiscard]] __device__ __forceinline__ Depth depth() const {
    const GroupRows part = rows_of_span(params_.groups, min(group(), params_.groups.count - 1), params_.depth);
    // The shuffles show the compiler that the loops over K are uniform.
    const int count = __shfl_sync(kAllLanes, part.count, 0);
    const int whole = max(count - 1, 0) / kDepth;
    return {__shfl_sync(kAllLanes, part.first, 0), whole + 1, count - (whole * kDepth)};
  }

 private:
  static constexpr int kCluster = C.cluster();
  static constexpr int kDepth = C.depth();

  [[nodiscard]] __device__ __forceinline__ u32 tiles() const { return params_.raster.rows * params_.raster.columns; }
  [[nodiscard]] __device__ __forceinline__ int group() const { return static_cast<int>(index_ / tiles()); }

  const PersistentParams& params_;
  u32 index_;
};

}  // namespace warpfit::kernels
