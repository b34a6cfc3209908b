#pragma once

#include "kernels/gemm/groups.cuh"
#include "kernels/gemm/mma/rows.cuh"
#include "kernels/gemm/raster.cuh"

namespace warpfit::kernels {

/// The tile that a block works on, and the dense product that it is a tile of. Whole warps call it, with indices that
/// never fall, and in a grouped product only once the previous kernel has finished.
template <Divided D, int Tokens>
class TileSchedule {
 public:
  __device__ __forceinline__ explicit TileSchedule(const MmaParams& params)
      : params_(params), walk_(params.groups, static_cast<int>(params.epilogue.rows), Tokens, params.raster.columns) {}

  __device__ __forceinline__ bool has(u32 index) {
    if constexpr (D == Divided::by_rows) {
      found_ = walk_.find(index);
      return found_.rows.count > 0;
    }
    return index < tiles() * (D == Divided::no ? 1 : params_.groups.count);
  }

  /// Follows `has(index)`.
  __device__ __forceinline__ void turn_to(u32 index) {
    if constexpr (D == Divided::by_rows) {
      group_ = found_.rows;
      tile_ = tile_in_group(params_.raster, group_.count, Tokens, found_.index);
    } else if constexpr (D == Divided::by_depth) {
      group_ = rows_of_span(params_.groups, static_cast<int>(index / tiles()), params_.depth);
      tile_ = tile_at(params_.raster, index % tiles());
    } else {
      tile_ = tile_at(params_.raster, index);
    }
  }

  [[nodiscard]] __device__ __forceinline__ int column() const { return tile_.column; }
  [[nodiscard]] __device__ __forceinline__ int first_token() const {
    return (tile_.row * Tokens) + (D == Divided::by_rows ? group_.first : 0);
  }
  [[nodiscard]] __device__ __forceinline__ TileRows x_rows() const {
    return TileRows::of_x(params().epilogue, first_token());
  }

  /// Only what a caller reads of it is computed.
  [[nodiscard]] __device__ __forceinline__ MmaParams params() const {
    MmaParams p = params_;
    if constexpr (D != Divided::no) p.epilogue = in_group(p.epilogue, group_.group);
    if constexpr (D == Divided::by_rows) {
      p.x = in_group(p.x, group_.group);
      p.weight = in_group(p.weight, group_.group);
      p.epilogue.rows = group_.end();
    } else if constexpr (D == Divided::by_depth) {
      p.x.values = advanced(p.x.values, group_.first * p.x.values.column_stride);
      p.weight.values = advanced(p.weight.values, group_.first * p.weight.values.column_stride);
      p.depth = group_.count;
    }
    return p;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ u32 tiles() const { return params_.raster.rows * params_.raster.columns; }

  const MmaParams& params_;
  GroupWalk walk_;
  GroupWalk::Found found_{};
  GroupRows group_{};
  TileIndex tile_{};
};

}  // namespace warpfit::kernels
