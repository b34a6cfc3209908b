#pragma once

#include "kernels/gemm/raster.cuh"
#include "kernels/gemm/split/reduction.cuh"
#include "kernels/parts/fp8_rounding.cuh"

// The GEMM for few rows, where the time goes on reading the weight. Each block takes one tile and one range of K, and
// the blocks that share a tile form a cluster.
namespace warpfit::kernels {

template <SplitConfig C, class Mma>
class SplitGemm {
 public:
  __device__ __forceinline__ static void run(const SplitParams& params) {
    const int warp = warp_index();
    const SplitWork<C> work = work_of(params);
    const SplitReduction<C> reduction(params, Barrier{shared_base() + kBarriersOffset + (32 * C.stages)});
    if (warp == kLoaderWarp) {
      if (elect_one()) {
        prefetch_map(params.weight);
        prefetch_map(params.x);
        reduction.init();
      }
      __syncwarp();
      loaded().init(C.product == Product::fp8 ? 1 + kWarp : 1, kConsumerWarps);
      if constexpr (kRounds) rounded().init(kScalingWarps, kConsumerWarps);
    }
    __syncthreads();

    if (warp < kConsumerWarps) {
      if constexpr (C.moves_registers()) grow_registers<232>();
      float sums[C.tokens / 2];
      SplitMainloop<C, Mma>(params, work, warp).run(kRounds ? rounded() : loaded(), sums);
      wait_for_free_stages(params);
      reduction.run(sums, work, warp);
    } else {
      if constexpr (C.moves_registers()) shrink_registers<40>();
      if (warp == kLoaderWarp && elect_one()) load_tiles(params, work);
      if (warp < kLoaderWarp) {
        if constexpr (kRounds) round_x(work, warp - kConsumerWarps);
        if constexpr (C.product == Product::fp8) load_x_scales(params, work);
      }
      __syncwarp();
      if (params.splits > 1) cluster_sync();
    }
  }

 private:
  static constexpr bool kRounds = C.product == Product::rounded;
  static constexpr int kConsumerWarps = 4 * C.consumers;
  static constexpr int kScalingWarps = C.scaling_warps();
  static constexpr int kLoaderWarp = kConsumerWarps + kScalingWarps;
  static constexpr int kStageBytes = C.stage_bytes();
  static constexpr int kXOffset = C.weight_tile().bytes();
  static constexpr int kXTileBytes = C.x_tile().bytes();
  static constexpr int kScalesOffset = C.scales_offset();
  static constexpr int kBarriersOffset = C.barriers_offset();

  __device__ __forceinline__ static Pipeline<C.stages> loaded() {
    return Pipeline<C.stages>(shared_base() + kBarriersOffset);
  }

  /// When x is rounded here, consumers wait on this ring and free its stages, and the loader waits for that.
  __device__ __forceinline__ static Pipeline<C.stages> rounded() {
    return Pipeline<C.stages>(shared_base() + kBarriersOffset + (16 * C.stages));
  }

  /// The reduction writes over the stages of every block in the cluster.
  __device__ __forceinline__ static void wait_for_free_stages(const SplitParams& params) {
    if (params.splits > 1) {
      cluster_sync();
    } else {
      named_sync(1, C.consumers * kWarpgroup);
    }
  }

  __device__ __forceinline__ static SplitWork<C> work_of(const SplitParams& params) {
    constexpr int kOutWidth = C.out_width();
    const u32 splits = params.splits;
    const u32 rank = blockIdx.x % splits;
    const TileIndex tile = tile_at(params.raster, blockIdx.x / splits);
    return {{tile.row * C.tokens},
            {tile.column * kOutWidth, params.epilogue.columns},
            static_cast<int>(params.k_blocks * rank / splits),
            static_cast<int>(params.k_blocks * (rank + 1) / splits)};
  }

  __device__ __forceinline__ static void load_tiles(const SplitParams& params, const SplitWork<C>& work) {
    constexpr int kDepth = C.depth();
    constexpr int kXTiles = C.x_tiles();
    const CachePolicy x_policy = CachePolicy::normal();
    const CachePolicy weight_policy = params.raster.rows == 1 && (params.flags & 2) == 0 ? CachePolicy::read_once() : x_policy;
    // Memory would otherwise idle while the previous kernel finishes.
    const int end_of_prefetch = min(work.end_block, work.first_block + params.prefetch_blocks);
    for (int block = work.first_block; block < end_of_prefetch; ++block) {
      work.weight.prefetch(params.weight, block * kDepth);
    }
    wait_for_previous_kernel();
    if (params.flags & 1) let_next_kernel_start();

    auto filling = loaded();
    auto freeing = kRounds ? rounded() : loaded();
#pragma unroll 1
    for (int block = work.first_block; block < work.end_block; ++block, filling.advance(), freeing.advance()) {
      const u32 stage = shared_base() + (filling.stage() * kStageBytes);
      freeing.wait_until_empty();
      filling.full().arrive_expecting(kStageBytes);
      work.weight.load(params.weight, block * kDepth, stage, filling.full(), weight_policy);
#pragma unroll
      for (int tile = 0; tile < kXTiles; ++tile) {
        work.x.load(params.x, (block * kDepth) + (tile * kDepth / kXTiles), stage + kXOffset + (tile * kXTileBytes),
                    filling.full(), x_policy);
      }
    }
    let_next_kernel_start();
  }

  __device__ __forceinline__ static void load_x_scales(const SplitParams& params, const SplitWork<C>& work) {
    auto pipeline = loaded();
    wait_for_previous_kernel();
#pragma unroll 1
    for (int block = work.first_block; block < work.end_block; ++block, pipeline.advance()) {
      pipeline.wait_until_empty();
      stage_scales<C.x_scale, C.tokens>(shared_base() + kScalesOffset + (4 * pipeline.stage() * C.tokens),
                                        params.x_scales, params.epilogue.rows, block,
                                        [&](int i) { return work.x.first_row + i; });
      arrive_with_scales<C.x_scale != Type::fp32>(pipeline.full());
    }
    wait_for_copied_words();
  }

  /// Each row's FP8 values replace the first of its two 16-bit tiles.
  __device__ __forceinline__ static void round_x(const SplitWork<C>& work, int scaling_warp) {
    constexpr int kRowsPerRound = kScalingWarps * kWarp / kLanesPerScale;
    const int part = lane_index() % kLanesPerScale;
    const int first_row = ((scaling_warp * kWarp) + lane_index()) / kLanesPerScale;
    auto input = loaded();
    auto output = rounded();
#pragma unroll 1
    for (int block = work.first_block; block < work.end_block; ++block, input.advance(), output.advance()) {
      const u32 x = shared_base() + (input.stage() * kStageBytes) + kXOffset;
      input.wait_until_full();
#pragma unroll 2
      for (int round = 0; round < C.tokens / kRowsPerRound; ++round) {
        const int row = first_row + (round * kRowsPerRound);
        float values[2][8];
        widen_eight<C.x>(load_shared_uint4(x + swizzled(row, 16 * part)), values[0]);
        widen_eight<C.x>(load_shared_uint4(x + kXTileBytes + swizzled(row, 16 * part)), values[1]);
        const RoundedBlock result = round_block(values);
        __syncwarp();
        store_shared(x + swizzled(row, 8 * part), result.halves[0]);
        store_shared(x + swizzled(row, 64 + (8 * part)), result.halves[1]);
        if (part == 0) store_shared(shared_base() + kScalesOffset + (4 * ((input.stage() * C.tokens) + row)), result.scale);
      }
      fence_async_proxy();
      __syncwarp();
      if (lane_index() == 0) output.full().arrive();
    }
  }
};

}  // namespace warpfit::kernels
