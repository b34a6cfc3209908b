#pragma once

#include "kernels/gemm/operand_tile.cuh"
#include "kernels/gemm/split/config.hpp"
#include "kernels/gemm/split/decoding.cuh"
#include "kernels/parts/pipeline.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace warpfit::kernels {

/// One block's share of the product.
template <SplitConfig C>
struct SplitWork {
  OperandTile<C.x_tile()> x;
  OperandTile<C.weight_tile()> weight;
  int first_block;
  int end_block;
  int lead;  ///< Rows of x that are not to be written.
};

/// One consumer's product of 64 weight rows and the tile's tokens. The weight is wgmma's left operand, whose 64 rows
/// are fixed, so that the tokens can be as few as 8.
template <SplitConfig C, class Mma>
class SplitMainloop {
 public:
  using Sums = float[C.tokens / 2];

  __device__ __forceinline__ SplitMainloop(const SplitParams& params, const SplitWork<C>& work, int warp)
      : params_(params), work_(work), warp_(warp) {}

  __device__ __forceinline__ void run(Pipeline<C.stages> pipeline, Sums& sums) const {
    if constexpr (C.product == Product::plain) {
      wait_for_previous_kernel();
      run_plain(pipeline, sums);
    } else if constexpr (C.product == Product::microscaled) {
      wait_for_previous_kernel();
      run_microscaled(pipeline, sums);
    } else {
      run_scaled(pipeline, sums);
    }
  }

 private:
  using Fragments = u32[kMmaSteps][4];
  static constexpr bool kDecodes = C.product == Product::decoded;
  static constexpr int kStageBytes = C.stage_bytes();
  static constexpr int kXOffset = C.weight_tile().bytes();
  static constexpr int kXTileBytes = C.x_tile().bytes();

  [[nodiscard]] __device__ __forceinline__ static MatrixDescriptor x_in(int stage) {
    return MatrixDescriptor(shared_base()).advanced((stage * kStageBytes) + kXOffset);
  }

  __device__ __forceinline__ void multiply(Sums& sums, int stage, bool accumulate) const {
    const MatrixDescriptor weight =
        MatrixDescriptor(shared_base()).advanced((stage * kStageBytes) + ((warp_ / 4) * kMmaRows * kRowBytes));
    const MatrixDescriptor x = x_in(stage);
    begin_mma();
#pragma unroll
    for (int step = 0; step < kMmaSteps; ++step) {
      Mma::run(sums, weight.at(step * decltype(work_.weight)::kStepBytes), x.at(step * decltype(work_.x)::kStepBytes),
               accumulate || step > 0);
    }
    commit_mma();
  }

  /// Half a block of the weight. Its scale is left for the FP32 sums.
  __device__ __forceinline__ void decode(Fragments& fragments, int stage, int half) const {
    widen_e4m3<C.x>(fragments, shared_base() + (stage * kStageBytes), thread_row(), half * kMmaSteps);
    pin(fragments);
  }

  /// Part `part` of a block of K.
  template <int Steps>
  __device__ __forceinline__ static void multiply(Sums& sums, const u32 (&weight)[Steps][4], int stage, int part,
                                                  bool accumulate = false) {
    const MatrixDescriptor x = x_in(stage);
    begin_mma();
#pragma unroll
    for (int i = 0; i < Steps; ++i) {
      const int step = (part * Steps) + i;
      Mma::run(sums, weight[i], x.at((step / kMmaSteps * kXTileBytes) + (step % kMmaSteps * 32)),
               accumulate || step > 0);
    }
    commit_mma();
  }

  __device__ __forceinline__ void run_plain(Pipeline<C.stages>& pipeline, Sums& sums) const {
    declare_overwritten(sums);
    int previous = 0;
#pragma unroll 1
    for (int block = work_.first_block; block < work_.end_block; ++block, pipeline.advance()) {
      pipeline.wait_until_full();
      multiply(sums, pipeline.stage(), block > work_.first_block);
      // Few tokens wait on memory, so their stage is freed at once; many wait on the tensor cores, so keep those busy.
      if constexpr (C.tokens <= 64) {
        wait_for_mma<0>();
        pipeline.release(pipeline.stage());
      } else {
        wait_for_mma<1>();
        if (block > work_.first_block) pipeline.release(previous);
        previous = pipeline.stage();
      }
    }
    wait_for_mma<0>();
    pin(sums);
  }

  /// Each part of the weight is decoded while the part before it is multiplied.
  __device__ __forceinline__ void run_microscaled(Pipeline<C.stages>& pipeline, Sums& sums) const {
    constexpr int kParts = C.depth() / (16 * MicroscaledRows<C>::kSteps);
    MicroscaledRows<C> rows(params_, work_.weight, thread_row(), work_.first_block, work_.end_block);
    typename MicroscaledRows<C>::Fragments parts[2];
    zero(sums);
#pragma unroll 1
    for (int block = work_.first_block; block < work_.end_block; ++block, pipeline.advance()) {
      rows.begin_block(block);
      pipeline.wait_until_full();
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (part > 1) wait_for_mma<1>();
        if (part > 1) pin(parts[part % 2]);
        rows.decode(parts[part % 2], shared_base() + (pipeline.stage() * kStageBytes), part);
        pin(parts[part % 2]);
        multiply(sums, parts[part % 2], pipeline.stage(), part, true);
      }
      wait_for_mma<0>();
      pin(parts[0]);
      pin(parts[1]);
      pipeline.release(pipeline.stage());
    }
    pin(sums);
  }

  __device__ __forceinline__ void run_scaled(Pipeline<C.stages>& pipeline, Sums& sums) const {
    constexpr Type kScale = C.weight_scale;
    const u8* scale_at[2];
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      scale_at[lower] =
          work_.weight.template scale_at<kScale>(params_.weight_scales, thread_row() + (8 * lower), work_.first_block);
      prefetch_line(scale_at[lower]);
    }
    const i64 scale_step = params_.weight_scales.view.column_stride * kBytes<kScale>;
    Sums partial;
#pragma unroll
    for (float& sum : sums) sum = 0;

    wait_for_previous_kernel();
    u32 next_scales[2] = {load_bits<kScale>(scale_at[0]), load_bits<kScale>(scale_at[1])};
    Fragments halves[2];
    pipeline.wait_until_full();
    if constexpr (kDecodes) decode(halves[0], pipeline.stage(), 0);
#pragma unroll 1
    for (int block = work_.first_block; block < work_.end_block; ++block) {
      const int stage = pipeline.stage();
      const bool more = block + 1 < work_.end_block;
      pipeline.advance();
      pin(partial);
      if constexpr (kDecodes) {
        // Each half is decoded while the half before it is multiplied.
        multiply(partial, halves[0], stage, 0);
        decode(halves[1], stage, 1);
        multiply(partial, halves[1], stage, 1);
      } else {
        multiply(partial, stage, false);
      }
      float scales[2];
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        scales[lower] = to_float<kScale>(next_scales[lower]);
        if (more) scale_at[lower] += scale_step;
        next_scales[lower] = load_bits<kScale>(scale_at[lower]);
      }
      if constexpr (kDecodes) {
        wait_for_mma<1>();
        if (more) pipeline.wait_until_full();
        decode(halves[0], more ? pipeline.stage() : stage, 0);
      }
      wait_for_mma<0>();
      pin(partial);
      if constexpr (kDecodes) pipeline.release(stage);
      add_scaled(sums, partial, scales, stage);
      if constexpr (!kDecodes) {
        pipeline.release_by_each_lane(stage);
        if (more) pipeline.wait_until_full();
      }
    }
  }

  __device__ __forceinline__ static void add_scaled(Sums& sums, const Sums& partial, const float (&weight)[2],
                                                    int stage) {
    constexpr int kOffset = C.scales_offset();
    const u32 token_scales = shared_base() + kOffset + (4 * ((stage * C.tokens) + (2 * (lane_index() % 4))));
#pragma unroll
    for (int group = 0; group < C.tokens / 8; ++group) {
      float2 token{1.0F, 1.0F};
      if constexpr (C.scales_tokens()) token = load_shared_float2(token_scales + (32 * group));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float scale = weight[i / 2] * (i % 2 == 0 ? token.x : token.y);
        sums[(4 * group) + i] = fmaf(partial[(4 * group) + i], scale, sums[(4 * group) + i]);
      }
    }
  }

  /// The upper of this thread's two rows of the weight's tile.
  [[nodiscard]] __device__ __forceinline__ int thread_row() const { return (16 * warp_) + (lane_index() / 4); }

  const SplitParams& params_;
  const SplitWork<C>& work_;
  int warp_;
};

}  // namespace warpfit::kernels
