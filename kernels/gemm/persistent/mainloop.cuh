#pragma once

#include "kernels/gemm/operand_tile.cuh"
#include "kernels/gemm/persistent/schedule.cuh"
#include "kernels/parts/pipeline.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace warpfit::kernels {

/// A consumer's part of a tile: one set of wgmma accumulators for each 64 rows.
template <PersistentConfig C>
using Sums = float[C.group_rows / kMmaRows][C.width / 2];

template <PersistentConfig C>
using PersistentPipeline = Pipeline<C.stages, C.cluster()>;

/// A stage's FP8 scales: one for each row of x, then one for each span of the weight.
template <PersistentConfig C>
__device__ __forceinline__ u32 staged_scales(int stage) {
  constexpr int kOffset = C.scales_offset();
  constexpr int kBytesPerStage = C.stage_scale_bytes();
  return shared_base() + kOffset + (stage * kBytesPerStage);
}

/// One consumer's product of a tile over all of K.
template <PersistentConfig C, class Mma>
class Mainloop {
 public:
  __device__ __forceinline__ explicit Mainloop(int warp)
      : consumer_(warp / 4),
        warp_row_((C.teamwork == Teamwork::rows ? consumer_ * C.group_rows : 0) + (16 * (warp % 4))) {}

  /// Where this warp's first 16 rows stand in the tile.
  [[nodiscard]] __device__ __forceinline__ int warp_row() const { return warp_row_; }

  __device__ __forceinline__ void begin_tile(int first_row) {
    scale_row_ = warp_row_ + (C.epilogue.grouped ? first_row % 4 : 0);
  }

  /// With 16-bit inputs, calls `meanwhile(last)` for each block of K while the tensor cores are busy with it.
  template <class Meanwhile>
  __device__ __forceinline__ void run(PersistentPipeline<C>& pipeline, Depth depth, Sums<C>& sums,
                                      Meanwhile meanwhile) const {
    __builtin_assume(depth.blocks > 0);
    if constexpr (C.is_fp8()) {
      static_assert(C.teamwork != Teamwork::tiles && !C.deferred_store);
#pragma unroll
      for (int i = 0; i < kRowPasses * C.width / 2; ++i) sums[i % kRowPasses][i / kRowPasses] = 0;
      if constexpr (C.teamwork == Teamwork::blocks) {
        run_alternating(pipeline, depth.blocks, sums);
      } else {
        run_scaled<1>(pipeline, depth.blocks, sums);
      }
    } else {
      run_plain(pipeline, depth, sums, meanwhile);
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

  using Partial = float[kMmaWidth / 2];

  struct Operands {
    MatrixDescriptor x;
    MatrixDescriptor weight;
  };

  struct BlockScales {
    float rows[kRowPasses][2];
    float spans[C.width / kSpan];
  };

  [[nodiscard]] __device__ __forceinline__ Operands operands_in(int stage) const {
    const MatrixDescriptor first = MatrixDescriptor(shared_base()).advanced(stage * kStageBytes);
    return {first.advanced((warp_row_ & -kMmaRows) * kRowBytes), first.advanced(kWeightOffset)};
  }

  /// A stage's transposed boxes have a line for each place in K. Both operands are cleared, since 0 does not hide a
  /// NaN. The copy engine could fill in the zeros, but that is slower than the products.
  __device__ __forceinline__ void clear_lines_from(int first_line, int stage) const {
    constexpr int kThreads = C.groups_per_tile() * kWarpgroup;
    constexpr int kBoxBytes = kMmaRows * kRowBytes;
    const u32 boxes = shared_base() + (stage * kStageBytes);
#pragma unroll 1
    for (int byte = (first_line * kRowBytes) + (threadIdx.x % kThreads * kVectorBytes); byte < kBoxBytes;
         byte += kThreads * kVectorBytes) {
#pragma unroll
      for (int box = 0; box < kStageBytes; box += kBoxBytes) store_shared(boxes + box + byte, uint4{});
    }
    fence_async_proxy();
    named_sync(kColumnBarriers + (C.teamwork == Teamwork::tiles ? consumer_ : 0), kThreads);
  }

  /// Keeps one block of products in flight, and frees a stage when the next has been issued.
  template <class Meanwhile>
  __device__ __forceinline__ void run_plain(PersistentPipeline<C>& pipeline, Depth depth, Sums<C>& sums,
                                            Meanwhile meanwhile) const {
#pragma unroll
    for (auto& pass : sums) declare_overwritten(pass);
    int previous = 0;
#pragma unroll 1
    for (int block = 0; block < depth.blocks; ++block, pipeline.advance()) {
      const Operands operands = operands_in(pipeline.stage());
      pipeline.wait_until_full();
      if constexpr (C.by_depth) {
        if (block == depth.blocks - 1) clear_lines_from(depth.in_last_block, pipeline.stage());
      }
      begin_mma();
#pragma unroll
      for (int step = 0; step < kMmaSteps; ++step) {
#pragma unroll
        for (int pass = 0; pass < kRowPasses; ++pass) {
          Mma::run(sums[pass], operands.x.at((pass * kMmaRows * kRowBytes) + (step * kXStep)),
                   operands.weight.at(step * kWeightStep), block > 0 || step > 0);
        }
      }
      commit_mma();
      wait_for_mma<1>();
      if (block > 0) pipeline.release(previous);
      previous = pipeline.stage();
      meanwhile(block == depth.blocks - 1);
    }
    wait_for_mma<0>();
    pin(sums);
    pipeline.release(previous);
  }

  /// One pass over a stage's block of K. The tensor cores keep only about 14 bits of an FP8 sum, so the result goes to
  /// `partial`, and `add_scaled` moves it to true FP32.
  __device__ __forceinline__ static void multiply(Partial& partial, const Operands& operands, int pass) {
    const int x = (pass / kColumnPasses) * kMmaRows * kRowBytes;
    const int weight = (pass % kColumnPasses) * kMmaWidth * kRowBytes;
    pin(partial);
    begin_mma();
#pragma unroll
    for (int step = 0; step < kMmaSteps; ++step) {
      Mma::run(partial, operands.x.at(x + (step * kXStep)), operands.weight.at(weight + (step * kWeightStep)),
               step > 0);
    }
    commit_mma();
  }

  __device__ __forceinline__ static void add_scaled(Sums<C>& sums, Partial& partial, const BlockScales& scales,
                                                    int pass) {
    const int row_pass = pass / kColumnPasses;
    const int first_column = (pass % kColumnPasses) * kMmaWidth;
    pin(partial);
#pragma unroll
    for (int i = 0; i < kMmaWidth / 2; ++i) {
      const float scale = scales.rows[row_pass][(i / 2) % 2] * scales.spans[(first_column + (8 * (i / 4))) / kSpan];
      float& sum = sums[row_pass][(first_column / 2) + i];
      sum = fmaf(partial[i], scale, sum);
    }
  }

  /// One consumer scales and adds while the other's products run. That leaves it no time for anything else, so it gets
  /// the next stage ready while its own run.
  template <int Stride>
  __device__ __forceinline__ void run_scaled(PersistentPipeline<C>& pipeline, int k_blocks, Sums<C>& sums) const {
    constexpr int kPasses = kRowPasses * kColumnPasses;
    Partial partial;
    pipeline.wait_until_full();
    BlockScales next_scales = read_scales(pipeline.stage());
#pragma unroll 1
    for (int block = 0; block < k_blocks; ++block) {
      const int stage = pipeline.stage();
      BlockScales scales = next_scales;
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        multiply(partial, operands_in(stage), pass);
        if (pass == 0) share_spans(scales);
        if (pass == kPasses - 1) {
          for (int i = 0; i < Stride; ++i) pipeline.advance();
          if (block + 1 < k_blocks) {
            pipeline.wait_until_full();
            next_scales = read_scales(pipeline.stage());
          }
        }
        wait_for_mma<0>();
        if (pass == kPasses - 1) pipeline.release(stage);
        add_scaled(sums, partial, scales, pass);
      }
    }
  }

  /// One consumer takes the even stages and the other the odd; the first ends up with the sum of both.
  __device__ __forceinline__ void run_alternating(PersistentPipeline<C>& pipeline, int k_blocks, Sums<C>& sums) const {
    static_assert(C.stages % 2 == 0);
    const int first_block = (pipeline.stage() ^ consumer_) & 1;
    PersistentPipeline<C> own = pipeline;
    own.skip(first_block);
    if (first_block < k_blocks) run_scaled<2>(own, (k_blocks - first_block + 1) / 2, sums);
    pipeline.skip(k_blocks);

    constexpr int kOffset = C.handover_offset();
    const u32 handover = shared_base() + kOffset + (16 * (threadIdx.x % kWarpgroup));
    named_sync(kHandoverBarrier, 2 * kWarpgroup);  // The last tile's sums have been read.
    if (consumer_ == 1) {
#pragma unroll
      for (int i = 0; i < C.width / 2; i += 4) {
        store_shared(handover + (4 * i * kWarpgroup),
                     float4{sums[0][i], sums[0][i + 1], sums[0][i + 2], sums[0][i + 3]});
      }
    }
    named_sync(kHandoverBarrier, 2 * kWarpgroup);
    if (consumer_ == 0) {
#pragma unroll
      for (int i = 0; i < C.width / 2; i += 4) {
        const float4 other = load_shared_float4(handover + (4 * i * kWarpgroup));
        sums[0][i] += other.x;
        sums[0][i + 1] += other.y;
        sums[0][i + 2] += other.z;
        sums[0][i + 3] += other.w;
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ BlockScales read_scales(int stage) const {
    constexpr int kHeight = C.x_scale_rows();
    const u32 staged = staged_scales<C>(stage);
    BlockScales scales;
#pragma unroll
    for (int i = 0; i < 2 * kRowPasses; ++i) {
      const int row = scale_row_ + ((i / 2) * kMmaRows) + (8 * (i % 2)) + (lane_index() / 4);
      scales.rows[i / 2][i % 2] = load_shared_float(staged + (4 * row));
    }
    // The other lanes read padding, which is cheaper than a branch.
    const u32 spans = staged + (4 * (kHeight + (lane_index() == 0 ? 0 : kMostSpans)));
#pragma unroll
    for (int span = 0; span < C.width / kSpan; ++span) {
      scales.spans[span] = C.scales_columns ? 1.0F : load_shared_float(spans + (4 * span));
    }
    return scales;
  }

  /// Only the lane that releases a stage reads the weight's scales, so that compute-sanitizer can follow the order.
  __device__ __forceinline__ static void share_spans(BlockScales& scales) {
    if constexpr (!C.scales_columns) {
#pragma unroll
      for (float& span : scales.spans) span = __shfl_sync(kAllLanes, span, 0);
    }
  }

  int consumer_;
  int warp_row_;
  int scale_row_ = 0;  ///< Where the scale of that row lies in a stage.
};

}  // namespace warpfit::kernels
