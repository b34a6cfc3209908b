#pragma once

#include "kernels/gemm/persistent/producers.cuh"
#include "kernels/gemm/persistent/writer.cuh"

// The GEMM for many rows. Blocks stay resident and walk a list of tiles. Producer warps feed a ring of stages through
// the copy engine, and consumer warpgroups multiply and write.
namespace warpfit::kernels {

template <PersistentConfig C, class Mma, class Schedule = DenseSchedule<C>>
class PersistentGemm {
 public:
  __device__ __forceinline__ static void run(const PersistentParams& params) {
    const int warp = warp_index();
    if (warp == kConsumerWarps) ring().init(Producers<C, Schedule>::kArrivals, 4 * kGroupsPerTile);
    if constexpr (C.cluster() > 1) {
      cluster_sync();
    } else {
      __syncthreads();
    }

    if (warp >= kConsumerWarps) {
      if constexpr (C.moves_registers()) shrink_registers<kProducerRegisters>();
      Producers<C, Schedule>::run(params, ring(), warp - kConsumerWarps);
    } else {
      if constexpr (C.moves_registers()) grow_registers<kConsumerRegisters>();
      consume(params, warp);
    }
  }

 private:
  static constexpr int kConsumerWarps = 4 * C.consumers();
  static constexpr int kGroupsPerTile = C.groups_per_tile();
  static constexpr int kProducerRegisters = C.is_fp8() ? 40 : 24;
  static constexpr int kConsumerRegisters = C.consumers() == 3 ? 160 : (504 - kProducerRegisters) / 2;
  static constexpr bool kPingPong = C.teamwork == Teamwork::tiles;

  __device__ __forceinline__ static PersistentPipeline<C> ring() {
    constexpr int kOffset = C.barriers_offset();
    return PersistentPipeline<C>(shared_base() + kOffset);
  }

  /// A consumer whose rows all lie past the group's end leaves the tensor cores, and their power, to the others.
  static constexpr bool kSitsOut = C.by_rows() && C.teamwork == Teamwork::rows;

  __device__ __forceinline__ static void sit_out(PersistentPipeline<C>& pipeline, int k_blocks) {
#pragma unroll 1
    for (int block = 0; block < k_blocks; ++block, pipeline.advance()) {
      pipeline.wait_until_full();
      pipeline.release(pipeline.stage());
    }
  }

  __device__ __forceinline__ static void consume(const PersistentParams& params, int warp) {
    const int consumer = warp / 4;
    Mainloop<C, Mma> mainloop(warp);
    const bool writes = C.teamwork != Teamwork::blocks || consumer == 0;
    Finisher<C> finisher(consumer);
    Writer<C> writer(params, warp);
    auto pipeline = ring();
    Schedule schedule(params);
    OperandTile<C.weight_tile()>(schedule.origin().column, params.epilogue.columns)
        .template prefetch<C.input>(params.weight_rows, 0, params.prefetch_blocks, kConsumerWarps * kWarp);
    const auto pass_over_tile = [&] {
      pipeline.skip(schedule.depth().blocks);
      schedule.advance();
    };
    bool waits_for_turn = kPingPong && consumer == 1;
    if (waits_for_turn) pass_over_tile();

    wait_for_previous_kernel();
    while (!schedule.done()) {
      Origin origin = schedule.origin();
      const Depth depth = schedule.depth();
      mainloop.begin_tile(origin.row);
      origin.row += mainloop.warp_row();
      schedule.advance();
      if (kSitsOut && origin.row - (16 * (warp % 4)) >= origin.end) {
        sit_out(pipeline, depth.blocks);
        continue;
      }
      finisher.prefetch(params, origin);
      writer.begin_tile(origin);
      if (waits_for_turn) named_sync(kTurnBarriers + consumer, 2 * kWarpgroup);
      Sums<C> sums;
      mainloop.run(pipeline, depth, sums, [&](bool last) {
        if constexpr (C.deferred_store) writer.use_spare_time();
        if (kPingPong && last && !schedule.done()) named_arrive(kTurnBarriers + 1 - consumer, 2 * kWarpgroup);
      });
      if (writes) writer.end_tile(finisher, sums);
      if constexpr (kPingPong) {
        pass_over_tile();
        waits_for_turn = true;
      }
    }
    writer.close();
  }
};

}  // namespace warpfit::kernels
