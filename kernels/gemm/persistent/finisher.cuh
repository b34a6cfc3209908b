#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/persistent/mainloop.cuh"
#include "kernels/gemm/persistent/schedule.cuh"

namespace warpfit::kernels {

/// Applies to one consumer's sums what depends only on the column: scale, bias, activation and gate.
template <PersistentConfig C>
class Finisher {
 public:
  __device__ __forceinline__ explicit Finisher(int consumer) : consumer_(consumer) {}

  /// Starts the loads that `stage` needs, so that they pass during the products.
  __device__ __forceinline__ void prefetch(const PersistentParams& params, Origin origin) {
    const EpilogueParams p = epilogue_of<kE>(params.epilogue, origin.group, origin.end);
    const OperandTile<C.weight_tile()> tile(origin.column, p.columns, origin.group);
    global_scale_ = global_scale_of<kE>(p, origin.group);
#pragma unroll
    for (int i = 0; i < kColumnsPerThread; ++i) {
      const int row = tile.source_row(column_to_stage(i) % C.width);
      if constexpr (kE.has_bias) bias_[i] = load_bits<kE.bias>(address_of<kE.bias>(p.bias, 0, row));
      if constexpr (C.scales_columns) {
        scale_[i] = load_bits<C.weight_scale>(
            tile.template scale_at<C.weight_scale>(params.weight_scales, column_to_stage(i) % C.width, 0));
      }
    }
  }

  /// Shares the tile's column values among the consumer's threads.
  __device__ __forceinline__ void stage() const {
    named_sync(kColumnBarriers + consumer_, kWarpgroup);  // The last tile's values have been read.
#pragma unroll
    for (int i = 0; i < kColumnsPerThread; ++i) {
      const int column = column_to_stage(i);
      if (column >= C.width) continue;
      if constexpr (kE.has_bias) store_shared(staged_bias() + (4 * column), to_float<kE.bias>(bias_[i]));
      if constexpr (C.scales_columns)
        store_shared(staged_column_scales() + (4 * column), to_float<C.weight_scale>(scale_[i]));
    }
    named_sync(kColumnBarriers + consumer_, kWarpgroup);
  }

  /// The thread's upper and lower pair of outputs in one group of 8 columns.
  __device__ __forceinline__ void finish(const float (&sums)[C.width / 2], int group, Pair (&pairs)[2]) const {
    float values[4][kHalves];
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int column = (half * kOutWidth) + (8 * group);
      const int offset = 4 * (column + (2 * (lane_index() % 4)));
      const float2 scale =
          C.scales_columns ? load_shared_float2(staged_column_scales() + offset) : float2{global_scale_, global_scale_};
      // Adding -0 changes nothing, so the compiler drops it.
      const float2 bias = kE.has_bias ? load_shared_float2(staged_bias() + offset) : float2{-0.0F, -0.0F};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values[i][half] = (sums[(column / 2) + i] * (i % 2 == 0 ? scale.x : scale.y)) + (i % 2 == 0 ? bias.x : bias.y);
      }
    }
    pairs[0] = {activate_and_gate<kE>(values[0]), activate_and_gate<kE>(values[1])};
    pairs[1] = {activate_and_gate<kE>(values[2]), activate_and_gate<kE>(values[3])};
  }

 private:
  static constexpr EpilogueConfig kE = C.epilogue;
  static constexpr int kHalves = kE.gated ? 2 : 1;
  static constexpr int kOutWidth = C.out_width();
  static constexpr int kColumnsPerThread = ceil_div(C.width, kWarpgroup);

  __device__ __forceinline__ static int column_to_stage(int i) {
    return (i * kWarpgroup) + static_cast<int>(threadIdx.x % kWarpgroup);
  }

  [[nodiscard]] __device__ __forceinline__ u32 staged_bias() const {
    constexpr int kOffset = C.columns_offset();
    constexpr int kBytesPerConsumer = C.column_bytes();
    return shared_base() + kOffset + (consumer_ * kBytesPerConsumer);
  }

  [[nodiscard]] __device__ __forceinline__ u32 staged_column_scales() const {
    return staged_bias() + (kE.has_bias ? 4 * C.width : 0);
  }

  int consumer_;
  float global_scale_ = 1;
  u32 bias_[kColumnsPerThread]{};
  u32 scale_[kColumnsPerThread]{};
};

}  // namespace warpfit::kernels
