#pragma once

#include "kernels/gemm/persistent/writer.cuh"

// The GEMM for many rows. Blocks stay resident and walk a list of tiles. One warp feeds a ring of stages through the
// copy engine, another brings FP8 scales, and the consumer warpgroups multiply and write.
namespace warpfit::kernels {

template <PersistentConfig C, class Mma, class Schedule = DenseSchedule<C>>
class PersistentGemm {
 public:
  __device__ __forceinline__ static void run(const PersistentParams& params) {
    const int warp = warp_index();
    if (warp == kConsumerWarps) {
      ring().init(C.is_fp8() ? 1 + kWarp : 1, 4 * kGroupsPerTile);
      if (elect_one()) prefetch_maps(params);
      __syncwarp();
    }
    if constexpr (C.cluster() > 1) {
      cluster_sync();
    } else {
      __syncthreads();
    }

    if (warp >= kConsumerWarps) {
      if constexpr (C.moves_registers()) shrink_registers<kProducerRegisters>();
      if (warp == kConsumerWarps && elect_one()) load_tiles(params);
      if constexpr (C.is_fp8()) {
        if (warp == kConsumerWarps + 1) load_scales(params);
      }
    } else {
      if constexpr (C.moves_registers()) grow_registers<kConsumerRegisters>();
      consume(params, warp);
    }
  }

 private:
  using XTile = OperandTile<C.x_tile()>;
  using WeightTile = OperandTile<C.weight_tile()>;
  static constexpr int kConsumerWarps = 4 * C.consumers;
  static constexpr int kGroupsPerTile = C.groups_per_tile();
  static constexpr int kProducerRegisters = C.consumers == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = C.consumers == 2 ? 232 : 160;
  static constexpr int kDepth = C.depth();
  static constexpr int kFirstTurnBarrier = 1;

  __device__ __forceinline__ static PersistentPipeline<C> ring() {
    constexpr int kOffset = C.barriers_offset();
    return PersistentPipeline<C>(shared_base() + kOffset);
  }

  __device__ __forceinline__ static void prefetch_maps(const PersistentParams& params) {
    prefetch_map(params.x);
    prefetch_map(params.weight);
    if constexpr (C.store == Store::boxes) prefetch_map(params.out);
    if constexpr (C.store == Store::boxes && C.out_width() % kChunkColumns != 0) prefetch_map(params.out_tail);
  }

  __device__ __forceinline__ static void load_tiles(const PersistentParams& params) {
    constexpr int kStageBytes = C.stage_bytes();
    constexpr int kWeightOffset = C.x_tile().bytes();
    const CachePolicy policy = CachePolicy::normal();
    auto pipeline = ring();
    Schedule schedule(params.raster);
    Origin origin = schedule.origin();
    for (int block = 0; block < params.prefetch_blocks; ++block) {
      WeightTile{origin.column, params.epilogue.columns}.prefetch(params.weight, block * kDepth);
    }
    wait_for_previous_kernel();
    while (true) {
      const XTile x{origin.row};
      const WeightTile weight{origin.column, params.epilogue.columns};
#pragma unroll 1
      for (int block = 0; block < params.k_blocks; ++block, pipeline.advance()) {
        const u32 stage = shared_base() + (pipeline.stage() * kStageBytes);
        pipeline.wait_until_empty();
        pipeline.full().arrive_expecting(kStageBytes);
        weight.load(params.weight, block * kDepth, stage + kWeightOffset, pipeline.full(), policy);
        x.load(params.x, block * kDepth, stage, pipeline.full(), policy);
      }
      schedule.advance();
      if (schedule.done()) break;
      origin = schedule.origin();
    }
    let_next_kernel_start();
    if constexpr (C.cluster() > 1) pipeline.drain();
  }

  __device__ __forceinline__ static void load_scales(const PersistentParams& params) {
    constexpr int kOffset = C.scales_offset();
    constexpr int kBytesPerStage = C.stage_scale_bytes();
    constexpr int kHeight = C.height();
    constexpr int kSpan = C.scale_span();
    const int columns = params.epilogue.columns;
    auto pipeline = ring();
    wait_for_previous_kernel();
    for (Schedule schedule(params.raster); !schedule.done(); schedule.advance()) {
      const Origin origin = schedule.origin();
      const WeightTile weight{origin.column, columns};
#pragma unroll 1
      for (int block = 0; block < params.k_blocks; ++block, pipeline.advance()) {
        const u32 staged = shared_base() + kOffset + (pipeline.stage() * kBytesPerStage);
        pipeline.wait_until_empty();
        stage_scales<C.x_scale, kHeight>(staged, params.x_scales, params.epilogue.rows, block,
                                         [&](int i) { return origin.row + i; });
        if constexpr (!C.scales_columns) {
          stage_scales<C.weight_scale, C.width / kSpan>(staged + (4 * kHeight), params.weight_scales,
                                                        C.epilogue.gated ? 2 * columns : columns, block,
                                                        [&](int i) { return weight.source_row(i * kSpan); });
        }
        arrive_with_scales<C.x_scale != Type::fp32 || C.weight_scale != Type::fp32>(pipeline.full());
      }
    }
    wait_for_copied_words();
  }

  __device__ __forceinline__ static void consume(const PersistentParams& params, int warp) {
    const int consumer = warp / 4;
    const int warp_row = (C.ping_pong ? 0 : consumer * C.group_rows) + (kChunkRows * (warp % 4));
    const Mainloop<C, Mma> mainloop(warp_row);
    Finisher<C> finisher(consumer);
    Writer<C> writer(params, warp);
    auto pipeline = ring();
    Schedule schedule(params.raster);
    const auto pass_over_tile = [&] {
      schedule.advance();
      pipeline.skip(params.k_blocks);
    };
    bool waits_for_turn = C.ping_pong && consumer == 1;
    if (waits_for_turn) pass_over_tile();

    wait_for_previous_kernel();
    while (!schedule.done()) {
      Origin origin = schedule.origin();
      origin.row += warp_row;
      schedule.advance();
      finisher.prefetch(params, origin.column);
      writer.begin_tile(origin);
      if (waits_for_turn) named_sync(kFirstTurnBarrier + consumer, 2 * kWarpgroup);
      Sums<C> sums;
      mainloop.run(pipeline, params.k_blocks, sums, [&](bool last) {
        if constexpr (C.deferred_store) writer.use_spare_time();
        if (C.ping_pong && last && !schedule.done()) named_arrive(kFirstTurnBarrier + 1 - consumer, 2 * kWarpgroup);
      });
      writer.end_tile(finisher, sums);
      if constexpr (C.ping_pong) {
        pass_over_tile();
        waits_for_turn = true;
      }
    }
    writer.close();
  }
};

}  // namespace warpfit::kernels
