#pragma once

#include "kernels/gemm/persistent/mainloop.cuh"
#include "kernels/gemm/persistent/schedule.cuh"

namespace warpfit::kernels {

/// The warps that fill the stages.
template <PersistentConfig C, class Schedule>
class Producers {
 public:
  static constexpr int kLoaders = C.loaders();
  static constexpr int kArrivals = kLoaders + (C.is_fp8() ? 2 : 0);

  __device__ __forceinline__ static void run(const PersistentParams& params, PersistentPipeline<C> pipeline, int warp) {
    if (warp == 0) {
      load_tiles<true, kLoaders == 1>(params, pipeline);
      let_next_kernel_start();
      if constexpr (C.cluster() > 1) pipeline.drain();
    } else if (kLoaders == 2 && warp == 1) {
      load_tiles<false, true>(params, pipeline);
    } else if constexpr (C.is_fp8()) {
      if (warp == kLoaders) load_scales(params, pipeline);
    }
  }

 private:
  using XTile = OperandTile<C.x_tile()>;
  using WeightTile = OperandTile<C.weight_tile()>;

  /// The whole warp runs the loop, which keeps its addresses in the uniform registers that a copy reads.
  template <bool Weight, bool X>
  __device__ __forceinline__ static void load_tiles(const PersistentParams& params, PersistentPipeline<C>& pipeline) {
    constexpr int kDepth = C.depth();
    constexpr int kXBytes = C.x_tile().bytes();
    constexpr int kWeightBytes = C.weight_tile().bytes();
    const CachePolicy policy = CachePolicy::normal();
    const CachePolicy weight_policy = weight_policy_for(params.raster);
    Schedule schedule(params);
    Origin origin = schedule.origin();
    if (Weight && elect_one()) WeightTile(0, params.epilogue.columns).prefetch_maps(params.weight);
    if (X && elect_one()) XTile(0, params.epilogue.rows).prefetch_maps(params.x);
    wait_for_previous_kernel();
    if (C.epilogue.grouped && schedule.done()) return;
    while (true) {
      const XTile x(origin.row, params.epilogue.rows, origin.group);
      const WeightTile weight(origin.column, params.epilogue.columns, origin.group);
      const int bytes = (X ? x.bytes() : 0) + (Weight ? weight.bytes() : 0);
      const Depth depth = schedule.depth();
#pragma unroll 1
      for (int block = 0; block < depth.blocks; ++block, pipeline.advance()) {
        const u32 stage = shared_base() + (pipeline.stage() * (kXBytes + kWeightBytes));
        const int k = depth.first + (block * kDepth);
        pipeline.wait_until_empty();
        if (elect_one()) {
          pipeline.full().arrive_expecting(bytes);
          if constexpr (Weight) weight.load(params.weight, k, stage + kXBytes, pipeline.full(), weight_policy);
          if constexpr (X) x.load(params.x, k, stage, pipeline.full(), policy);
        }
        __syncwarp();
      }
      schedule.advance();
      if (schedule.done()) break;
      origin = schedule.origin();
    }
  }

  /// x's scales come through the copy engine: copying them word by word slows the tensor cores by a sixth. Of the
  /// weight's, each lane takes one of 32 blocks of K, so that the warp waits for memory once for them all.
  __device__ __forceinline__ static void load_scales(const PersistentParams& params, PersistentPipeline<C>& pipeline) {
    constexpr int kHeight = C.x_scale_rows();
    constexpr int kSpan = C.scale_span();
    constexpr int kSpans = C.width / kSpan;
    constexpr Type kScale = C.weight_scale;
    const CachePolicy policy = CachePolicy::normal();
    if (elect_one()) prefetch_map(params.x_scales);
    wait_for_previous_kernel();
    for (Schedule schedule(params); !schedule.done(); schedule.advance()) {
      const Origin origin = schedule.origin();
      const WeightTile weight(origin.column, params.epilogue.columns, origin.group);
      u32 bits[kSpans]{};
#pragma unroll 1
      for (int block = 0; block < params.k_blocks; ++block, pipeline.advance()) {
        if (!C.scales_columns && block % kWarp == 0) {
          const int own_block = min(block + lane_index(), params.k_blocks - 1);
#pragma unroll
          for (int span = 0; span < kSpans; ++span) {
            bits[span] =
                load_bits<kScale>(weight.template scale_at<kScale>(params.weight_scales, span * kSpan, own_block));
          }
        }
        const u32 staged = staged_scales<C>(pipeline.stage());
        pipeline.wait_until_empty();
        if (lane_index() == block % kWarp) {
#pragma unroll
          for (int span = 0; span < (C.scales_columns ? 0 : kSpans); ++span) {
            store_shared(staged + (4 * (kHeight + span)), to_float<kScale>(bits[span]));
          }
          pipeline.full().arrive();
        }
        __syncwarp();
        if (elect_one()) load_x_scales(params, origin, block, staged, pipeline.full(), policy);
        __syncwarp();
      }
    }
  }

  __device__ __forceinline__ static void load_x_scales(const PersistentParams& params, Origin origin, int block,
                                                       u32 staged, Barrier full, CachePolicy policy) {
    constexpr int kRows = C.x_scale_rows();
    full.arrive_expecting(4 * kRows);
    if constexpr (C.epilogue.grouped) {
      const int corner[4] = {origin.row & ~3, block, 0, origin.group};
      load_box(staged, params.x_scales, corner, full, policy);
    } else {
      load_box(staged, params.x_scales, Corner{origin.row, block}, full, policy);
    }
  }
};

}  // namespace warpfit::kernels
