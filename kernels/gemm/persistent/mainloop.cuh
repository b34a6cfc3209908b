#pragma once

#include "kernels/gemm/operand_tile.cuh"
#include "kernels/gemm/persistent/config.hpp"
#include "kernels/parts/pipeline.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace warpfit::kernels {

/// A consumer's part of a tile: one set of wgmma accumulators for each 64 rows.
template <PersistentConfig C>
using Sums = float[C.group_rows / kMmaRows][C.width / 2];

template <PersistentConfig C>
using PersistentPipeline = Pipeline<C.stages, C.cluster()>;

/// One consumer's product of a tile over all of K.
template <PersistentConfig C, class Mma>
class Mainloop {
 public:
  /// `first_warp_row` is where this warp's first 16 rows stand in the tile.
  __device__ __forceinline__ explicit Mainloop(int first_warp_row) : warp_row_(first_warp_row) {}

  /// Calls `meanwhile(last)` for each block of K while the tensor cores are busy with it.
  template <class Meanwhile>
  __device__ __forceinline__ void run(PersistentPipeline<C>& pipeline, int k_blocks, Sums<C>& sums,
                                      Meanwhile meanwhile) const {
    __builtin_assume(k_blocks > 0);
    if constexpr (C.is_fp8()) {
      run_scaled(pipeline, k_blocks, sums, meanwhile);
    } else {
      run_plain(pipeline, k_blocks, sums, meanwhile);
    }
  }

 private:
  static constexpr int kRowPasses = C.group_rows / kMmaRows;
  static constexpr int kMmaWidth = C.mma_width();
  static constexpr int kColumnPasses = C.width / kMmaWidth;
  static constexpr int kStageBytes = C.stage_bytes();
  static constexpr int kWeightOffset = C.x_tile().bytes();
  static constexpr int kXStep = OperandTile<C.x_tile()>::kStepBytes;
  static constexpr int kWeightStep = OperandTile<C.weight_tile()>::kStepBytes;
  static constexpr int kSpan = C.scale_span();

  [[nodiscard]] __device__ __forceinline__ int x_offset(int pass, int step) const {
    return (((warp_row_ & -kMmaRows) + (pass * kMmaRows)) * kRowBytes) + (step * kXStep);
  }

  /// Keeps one block of products in flight, and frees a stage when the next has been issued.
  template <class Meanwhile>
  __device__ __forceinline__ void run_plain(PersistentPipeline<C>& pipeline, int k_blocks, Sums<C>& sums,
                                            Meanwhile meanwhile) const {
    const MatrixDescriptor tiles(shared_base());
    int previous = 0;
#pragma unroll 1
    for (int block = 0; block < k_blocks; ++block, pipeline.advance()) {
      const int stage = pipeline.stage() * kStageBytes;
      pipeline.wait_until_full();
      begin_mma();
#pragma unroll
      for (int step = 0; step < kMmaSteps; ++step) {
#pragma unroll
        for (int pass = 0; pass < kRowPasses; ++pass) {
          Mma::run(sums[pass], tiles.at(stage + x_offset(pass, step)),
                   tiles.at(stage + kWeightOffset + (step * kWeightStep)), block > 0 || step > 0);
        }
      }
      commit_mma();
      wait_for_mma<1>();
      if (block > 0) pipeline.release(previous);
      previous = pipeline.stage();
      meanwhile(block == k_blocks - 1);
    }
    wait_for_mma<0>();
    pin(sums);
    pipeline.release(previous);
  }

  /// The tensor cores keep only about 14 bits of an FP8 sum, so each block of K is scaled and added in true FP32. One
  /// consumer does that while another's products run.
  template <class Meanwhile>
  __device__ __forceinline__ void run_scaled(PersistentPipeline<C>& pipeline, int k_blocks, Sums<C>& sums,
                                             Meanwhile meanwhile) const {
    const MatrixDescriptor tiles(shared_base());
    float partial[kMmaWidth / 2];
#pragma unroll
    for (auto& pass : sums) {
#pragma unroll
      for (float& sum : pass) sum = 0;
    }
#pragma unroll 1
    for (int block = 0; block < k_blocks; ++block, pipeline.advance()) {
      const int stage = pipeline.stage() * kStageBytes;
      pipeline.wait_until_full();
      u32 x[kMmaSteps][4];
      if constexpr (C.x_in_registers) load_x(x, shared_base() + stage);
#pragma unroll
      for (int pass = 0; pass < kRowPasses * kColumnPasses; ++pass) {
        const int row_pass = pass / kColumnPasses;
        const int first_column = (pass % kColumnPasses) * kMmaWidth;
        const bool last = pass == (kRowPasses * kColumnPasses) - 1;
        pin(partial);
        begin_mma();
#pragma unroll
        for (int step = 0; step < kMmaSteps; ++step) {
          const u64 weight = tiles.at(stage + kWeightOffset + (first_column * kRowBytes) + (step * kWeightStep));
          if constexpr (C.x_in_registers) {
            Mma::run(partial, x[step], weight, step > 0);
          } else {
            Mma::run(partial, tiles.at(stage + x_offset(row_pass, step)), weight, step > 0);
          }
        }
        commit_mma();
        float scales[ceil_div(kMmaWidth, kSpan)][2];
        read_scales(scales, pipeline.stage(), row_pass, first_column);
        if (last) meanwhile(block == k_blocks - 1);
        wait_for_mma<0>();
        pin(partial);
        if (last) pipeline.release(pipeline.stage());
#pragma unroll
        for (int i = 0; i < kMmaWidth / 2; ++i) {
          float& sum = sums[row_pass][(first_column / 2) + i];
          sum = fmaf(partial[i], scales[(i / 4) * 8 / kSpan][(i / 2) % 2], sum);
        }
      }
    }
  }

  __device__ __forceinline__ void load_x(u32 (&x)[kMmaSteps][4], u32 tile) const {
    static_assert(!C.x_in_registers || kRowPasses == 1);
#pragma unroll
    for (int step = 0; step < kMmaSteps; ++step) {
      load_matrices(x[step], tile + swizzled(warp_row_ + (lane_index() % 16), (32 * step) + (lane_index() & 16)));
    }
    pin(x);
  }

  /// The product of row and weight scales, for each span of columns and each of the thread's two rows.
  template <int Spans>
  __device__ __forceinline__ void read_scales(float (&scales)[Spans][2], int stage, int row_pass,
                                              int first_column) const {
    constexpr int kOffset = C.scales_offset();
    constexpr int kBytesPerStage = C.stage_scale_bytes();
    constexpr int kHeight = C.height();
    const u32 staged = shared_base() + kOffset + (stage * kBytesPerStage);
    const u32 row = staged + (4 * (warp_row_ + (row_pass * kMmaRows) + (lane_index() / 4)));
    const float upper = load_shared_float(row);
    const float lower = load_shared_float(row + 32);
#pragma unroll
    for (int span = 0; span < Spans; ++span) {
      const float weight =
          C.scales_columns ? 1.0F : load_shared_float(staged + (4 * (kHeight + (first_column / kSpan) + span)));
      scales[span][0] = upper * weight;
      scales[span][1] = lower * weight;
    }
    pin(scales);
  }

  int warp_row_;
};

}  // namespace warpfit::kernels
