#pragma once

#include "kernels/attention/mma/forward_rows.cuh"
#include "kernels/attention/mma/key_feed.cuh"
#include "kernels/attention/walk.cuh"

namespace warpfit::kernels {

template <ForwardConfig C, Variant V, class ScoreMod, class MaskMod>
class MmaForward {
 public:
  __device__ __forceinline__ static void run(const ForwardParams& params) {
    const AttentionParams& p = params.attention;
    wait_for_previous_kernel<C.has.dependent_launch>();
    // The pass that merges is small enough to wait beside this kernel.
    if constexpr (C.partial()) let_next_kernel_start<C.has.dependent_launch>();
    const Job job(params);
    if (job.tile.rows <= 0) return;
    Walk walk(p, job.tile, job.first_head);
    if constexpr (C.partial()) walk.keep_part(job.split, p.splits);

    const u32 q_tile = shared_base() + C.q_offset();
    TileLoader<C.has, C.q_tile(), C.threads(), C.q> q_loader;
    q_loader.start(q_tile, job.rows(), Job::head_size(p),
                   [&](int row) { return static_cast<const u8*>(p.q.data) + (job.offset_in(p.q, row) * kBytes<C.q>); });
    Feed feed(p, job, walk);
    q_loader.finish();

    const int warp = warp_index();
    const int first_row = warp % C.row_warps() * C.warp_rows;
    const int key_warp = C.key_warps() == 1 ? 0 : warp / C.row_warps();
    Rows rows(p, job, first_row);
    const auto queries = queries_in(q_tile, first_row);
    for (; !walk.done(); walk.advance()) {
      const int own = key_warp * C.warp_keys;
      typename Rows::Scores scores;
      multiply<C.depth>(scores, queries, SharedOperand<C.has, C.k_tile(), Side::right, Lie::along>(feed.keys(), own));
      rows.score(scores, walk.first() + own, walk.masked());
      rows.absorb(scores, walk.first() + own, feed.values(), own);
    }
    if constexpr (!C.partial()) let_next_kernel_start<C.has.dependent_launch>();

    // With no tile of keys, Q is still on its way.
    if constexpr (C.has.async_copy) wait_for_copies<0>();
    if constexpr (C.key_warps() > 1) gather(rows, warp);
    if (key_warp == 0) rows.write();
  }

 private:
  using Rows = ForwardRows<C, V, ScoreMod, MaskMod>;
  using Job = Rows::Job;
  using Walk = TileWalk<C.tiling(), V, C.fold>;
  using Feed = KeyFeed<C, Job, Walk>;

  __device__ __forceinline__ static auto queries_in(u32 tile, int first_row) {
    const SharedOperand<C.has, C.q_tile(), Side::left, Lie::along> shared(tile, first_row);
    if constexpr (C.holds_q) {
      HeldOperand<C.has, C.multiplied, C.warp_rows, C.depth> held;
      Feed::wait_for_oldest();
      held.load(shared);
      // K comes from registers before the first tile's barrier.
      if constexpr (!C.copies_async()) __syncthreads();
      return held;
    } else {
      return shared;
    }
  }

  /// The first warp of those with the same rows adds up the others' shares of the keys, in a fixed order.
  __device__ __forceinline__ static void gather(Rows& rows, int warp) {
    const auto room_of = [](int giver) { return shared_base() + ((giver - C.row_warps()) * C.handover_bytes()); };
    __syncthreads();
    if (warp >= C.row_warps()) rows.hand_over(room_of(warp));
    __syncthreads();
    if (warp >= C.row_warps()) return;
#pragma unroll 1
    for (int i = 1; i < C.key_warps(); ++i) rows.take_over(room_of(warp + (i * C.row_warps())));
  }
};

}  // namespace warpfit::kernels
