#pragma once

#include "kernels/gemm/raster.cuh"
#include "kernels/gemm/split/reduction.cuh"
#include "kernels/parts/fp8_rounding.cuh"

// The GEMM for few rows, where the time goes on reading the weight. Each block takes one tile and one range of K, and
// the blocks that share a tile form a cluster.
namespace warpfit::kernels {

struct SplitTile {
  int first_row;
  int end_row;
  int column;  ///< In tiles.
  int group;
  int lead = 0;  ///< So many of its first rows are another tile's.

  [[nodiscard]] __device__ __forceinline__ bool is_empty() const { return end_row == 0; }
};

template <SplitConfig C, class Mma>
class SplitGemm {
 public:
  static constexpr int kTokens = C.tokens;

  __device__ __forceinline__ static void run(const SplitParams& params) {
    const TileIndex tile = tile_at(params.raster, blockIdx.x / static_cast<u32>(params.splits));
    run(params, params.x, {tile.row * C.tokens, params.epilogue.rows, tile.column, 0});
  }

  __device__ __forceinline__ static void run(const SplitParams& params, const OperandMaps& x_maps, SplitTile tile) {
    const int warp = warp_index();
    const SplitWork<C> work = work_of(params, tile);
    const SplitReduction<C> reduction(params, Barrier{shared_base() + kBarriersOffset + (32 * C.stages)});
    if (warp == kLoaderWarp) {
      if (elect_one()) {
        work.weight.prefetch_maps(params.weight);
        work.x.prefetch_maps(x_maps);
        reduction.init();
      }
      __syncwarp();
      loaded().init(C.product == Product::fp8 ? 1 + kWarp : 1, kReleases);
      if constexpr (kRewrites) rewritten().init(kScalingWarps * kWarp, kReleases);
    }
    __syncthreads();

    if (warp < kConsumerWarps) {
      if constexpr (C.moves_registers()) grow_registers<232>();
      work.weight.template prefetch<C.weight()>(params.weight_rows, work.first_block,
                                                min(params.prefetch_blocks, work.end_block - work.first_block),
                                                kConsumerWarps * kWarp);
      float sums[C.tokens / 2];
      SplitMainloop<C, Mma>(params, work, warp).run(kRewrites ? rewritten() : loaded(), sums);
      reduction.run(sums, work, warp);
      if constexpr (kRestoresRegisters) shrink_registers<kEvenRegisters>();
    } else {
      if constexpr (C.moves_registers()) shrink_registers<40>();
      if (warp == kLoaderWarp) load_tiles(params, x_maps, work);
      if (warp < kLoaderWarp) prepare_x(params, work, warp - kConsumerWarps);
      __syncwarp();
      reduction.stand_by();
      if constexpr (kRestoresRegisters) grow_registers<kEvenRegisters>();
    }
  }

  /// One thread asks L2 for the start of a tile's weight, and for its first scales.
  __device__ __forceinline__ static void prefetch(const SplitParams& params, SplitTile tile) {
    const SplitWork<C> work = work_of(params, tile);
    if constexpr (C.product != Product::plain) {
      prefetch_line(work.weight.template scale_at<C.weight_scale>(params.weight_scales, 0, 0));
    }
#pragma unroll 1
    for (int block = work.first_block; block < min(work.first_block + params.prefetch_blocks, work.end_block);
         ++block) {
      work.weight.prefetch_boxes(params.weight, block * kWeightDepth, weight_policy_for(params.raster));
    }
  }

  /// Every thread calls it once all have left `run`, which may then be called again.
  __device__ __forceinline__ static void retire() {
    const int rings = kRewrites ? 2 : 1;
    if (threadIdx.x < 2 * rings * C.stages) Barrier{shared_base() + kBarriersOffset + (8 * threadIdx.x)}.retire();
    if (threadIdx.x == 0) Barrier{shared_base() + kBarriersOffset + (32 * C.stages)}.retire();
    fence_async_proxy();
    __syncthreads();
  }

 private:
  static constexpr bool kRounds = C.product == Product::rounded;
  static constexpr bool kRewrites = kRounds || C.orders_x();
  static constexpr bool kRestoresRegisters = C.moves_registers() && C.epilogue.grouped;
  static constexpr int kEvenRegisters = 168;
  /// The weight's elements in a block of K.
  static constexpr int kWeightDepth = C.fp4 ? C.depth() / 2 : C.depth();
  static constexpr int kConsumerWarps = 4 * C.consumers;
  static constexpr int kReleases = kConsumerWarps * (C.scales_tokens() ? kWarp : 1);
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

  /// When x is rounded or reordered here, consumers wait on this ring and free its stages, and the loader waits for
  /// that.
  __device__ __forceinline__ static Pipeline<C.stages> rewritten() {
    return Pipeline<C.stages>(shared_base() + kBarriersOffset + (16 * C.stages));
  }

  __device__ __forceinline__ static SplitWork<C> work_of(const SplitParams& params, SplitTile tile) {
    constexpr int kOutWidth = C.out_width();
    const u32 splits = params.splits;
    const u32 rank = blockIdx.x % splits;
    return {{tile.first_row, tile.end_row, tile.group},
            {tile.column * kOutWidth, params.epilogue.columns, tile.group},
            static_cast<int>(params.k_blocks * rank / splits),
            static_cast<int>(params.k_blocks * (rank + 1) / splits),
            tile.lead};
  }

  __device__ __forceinline__ static void load_tiles(const SplitParams& params, const OperandMaps& x_maps,
                                                    const SplitWork<C>& work) {
    constexpr int kDepth = C.depth();
    constexpr int kXTiles = C.x_tiles();
    const CachePolicy x_policy = CachePolicy::normal();
    const CachePolicy weight_policy = weight_policy_for(params.raster);
    const int x_bytes = C.epilogue.grouped ? min(C.tokens, params.epilogue.rows) * kRowBytes : work.x.bytes();
    const int bytes = work.weight.bytes() + (kXTiles * x_bytes);
    wait_for_previous_kernel();

    auto filling = loaded();
    auto freeing = kRewrites ? rewritten() : loaded();
#pragma unroll 1
    for (int block = work.first_block; block < work.end_block; ++block, filling.advance(), freeing.advance()) {
      const u32 stage = shared_base() + (filling.stage() * kStageBytes);
      freeing.wait_until_empty();
      if (elect_one()) {
        filling.full().arrive_expecting(bytes);
        work.weight.load(params.weight, block * kWeightDepth, stage, filling.full(), weight_policy);
#pragma unroll
        for (int tile = 0; tile < kXTiles; ++tile) {
          work.x.load(x_maps, (block * kDepth) + (tile * kDepth / kXTiles), stage + kXOffset + (tile * kXTileBytes),
                      filling.full(), x_policy);
        }
      }
      __syncwarp();
    }
    let_next_kernel_start();
  }

  __device__ __forceinline__ static void prepare_x(const SplitParams& params, const SplitWork<C>& work,
                                                   int scaling_warp) {
    if constexpr (kRounds) round_x(work, scaling_warp);
    if constexpr (C.orders_x()) reorder_x(work);
    if constexpr (C.product == Product::fp8) load_x_scales(params, work);
  }

  /// Takes any strides, so that the call stays one launch. FP32 scales run as far ahead as the copy engine does.
  __device__ __forceinline__ static void load_x_scales(const SplitParams& params, const SplitWork<C>& work) {
    constexpr bool kAsync = C.x_scale == Type::fp32;
    auto pipeline = loaded();
    wait_for_previous_kernel();
#pragma unroll 1
    for (int block = work.first_block; block < work.end_block; ++block, pipeline.advance()) {
      pipeline.wait_until_empty();
#pragma unroll
      for (int token = lane_index(); token < C.tokens; token += kWarp) {
        const u8* source = work.x.template scale_at<C.x_scale>(params.x_scales, token, block);
        const u32 staged = shared_base() + kScalesOffset + (4 * ((pipeline.stage() * C.tokens) + token));
        if constexpr (kAsync) {
          copy_word_async(staged, source);
        } else {
          store_shared(staged, to_float<C.x_scale>(load_bits<C.x_scale>(source)));
        }
      }
      if constexpr (kAsync) {
        pipeline.full().arrive_after_copies();
      } else {
        pipeline.full().arrive();
      }
    }
    wait_for_async_copies();
  }

  __device__ __forceinline__ static void reorder_x(const SplitWork<C>& work) {
    auto input = loaded();
    auto output = rewritten();
#pragma unroll 1
    for (int block = work.first_block; block < work.end_block; ++block, input.advance(), output.advance()) {
      input.wait_until_full();
      order_staged_rows<C>(shared_base() + (input.stage() * kStageBytes) + kXOffset,
                           work.x.rows() - work.x.first_row());
      fence_async_proxy();
      output.full().arrive();
    }
  }

  /// Each row's FP8 values replace the first of its two 16-bit tiles.
  __device__ __forceinline__ static void round_x(const SplitWork<C>& work, int scaling_warp) {
    constexpr int kRowsPerRound = kScalingWarps * kWarp / kLanesPerScale;
    // Rounding is one long chain, so a lane works on several rows together.
    constexpr int kTogether = C.tokens / kRowsPerRound < 4 ? C.tokens / kRowsPerRound : 4;
    const int part = lane_index() % kLanesPerScale;
    const int first_row = ((scaling_warp * kWarp) + lane_index()) / kLanesPerScale;
    auto input = loaded();
    auto output = rewritten();
#pragma unroll 1
    for (int block = work.first_block; block < work.end_block; ++block, input.advance(), output.advance()) {
      const u32 x = shared_base() + (input.stage() * kStageBytes) + kXOffset;
      const u32 scales = shared_base() + kScalesOffset + (4 * input.stage() * C.tokens);
      output.wait_until_empty();
      input.wait_until_full();
#pragma unroll 1
      for (int row = first_row; row < C.tokens; row += kTogether * kRowsPerRound) {
        float values[kTogether][2][8];
        RoundedBlock results[kTogether];
#pragma unroll
        for (int i = 0; i < 2 * kTogether; ++i) {
          const u32 place = x + ((i % 2) * kXTileBytes) + swizzled(row + ((i / 2) * kRowsPerRound), 16 * part);
          widen_eight<C.x>(load_shared_uint4(place), values[i / 2][i % 2]);
        }
#pragma unroll
        for (int i = 0; i < kTogether; ++i) results[i] = round_block(values[i]);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const int own_row = row + (i * kRowsPerRound);
          store_shared(x + swizzled(own_row, 8 * part), results[i].halves[0]);
          store_shared(x + swizzled(own_row, 64 + (8 * part)), results[i].halves[1]);
          if (part == 0) store_shared(scales + (4 * own_row), results[i].scale);
        }
      }
      fence_async_proxy();
      output.full().arrive();
    }
  }
};

}  // namespace warpfit::kernels
