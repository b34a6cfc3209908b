#pragma once

#include "kernels/attention/mma/backward_feed.cuh"
#include "kernels/attention/mma/backward_pairs.cuh"
#include "kernels/attention/mma/backward_queries.cuh"

namespace warpfit::kernels {

/// Scores have a row for each outer row, so they and their gradients feed the outer side's sums from registers. Only
/// for the queries' gradients under keys outside do they pass through shared memory.
template <BackwardConfig C, Variant V, class ScoreMod, class MaskMod>
class MmaBackward {
 public:
  __device__ __forceinline__ static void run(const MmaBackwardParams& params) {
    wait_for_previous_kernel<C.has.dependent_launch>();
    const Job job(params);
    if (job.tile.rows <= 0) return;
    MmaBackward block(params.attention, job, warp_index());
    Walk walk(params.attention, job);
    if (!walk.done() && job.tile.first < job.outer().count) block.follow(walk);
    let_next_kernel_start<C.has.dependent_launch>();
    block.write();
  }

 private:
  static constexpr Features kF = C.has;
  static constexpr int kChunk = C.chunk;
  static constexpr int kDepth = C.depth / C.team;
  static constexpr int kWidth = C.width / C.team;
  static_assert((C.keys_outside || !(C.grad_k || C.grad_v || C.trains)) && (C.team == 1 || C.chunk == C.inner));

  using Walk = BackwardWalk<C, V>;
  using Job = Walk::Job;
  using Feed = BackwardFeed<C, V>;
  using Pairs = BackwardPairs<C, V, ScoreMod, MaskMod>;
  using Tile = Pairs::Tile;
  template <TileShape T>
  using Left = SharedOperand<kF, T, Side::left, Lie::along>;
  template <TileShape T, Lie L>
  using Right = SharedOperand<kF, T, Side::right, L>;
  using InnerDepth = Right<C.inner_depth(), Lie::across>;
  using Adding = WhileAdding<InnerDepth, QueryPiece<C>, kDepth / 16, kChunk / 16>;
  using PairGradients = HeldOperand<kF, C.type, C.warp_rows, C.chunk>;

  __device__ __forceinline__ MmaBackward(const AttentionParams& p, const Job& job, int warp)
      : p_(p),
        job_(job),
        warp_(warp),
        first_row_(warp / C.team * C.warp_rows),
        member_(static_cast<int>(static_cast<u32>(warp) % C.team)),
        dropout_(V.dropout ? dropout_pattern(p.dropout) : DropoutPattern(0, 0, 0)) {}

  template <TileShape T>
  __device__ __forceinline__ void load_outer(int offset, const Grid& grid, int columns) const {
    TileLoader<kF, T, C.threads()> loader;
    job_.start(loader, shared_base() + offset, grid, job_.head, job_.outer(), job_.tile.first, columns);
    loader.finish();
  }

  __device__ __forceinline__ auto load_outer_width() const {
    if constexpr (C.differentiates()) {
      load_outer<C.outer_width()>(C.outer_width_offset(), C.keys_outside ? p_.v : p_.backward.grad_out,
                                  Job::value_size(p_));
    }
    const Left<C.outer_width()> shared(shared_base() + C.outer_width_offset(), first_row_, member_ * kWidth);
    if constexpr (C.holds && C.differentiates()) {
      if constexpr (kF.async_copy) wait_for_async_copies();
      __syncthreads();
      HeldOperand<kF, C.type, C.warp_rows, kWidth> held;
      held.load(shared);
      __syncthreads();
      return held;
    } else {
      return shared;
    }
  }

  __device__ __forceinline__ void follow(Walk& walk) {
    const auto outer_width = load_outer_width();
    load_outer<C.outer_depth()>(0, C.keys_outside ? p_.k : p_.q, Job::head_size(p_));
    Feed feed(p_, job_, walk);
    if constexpr (!C.keys_outside) load_statistics();
#pragma unroll 1
    while (!walk.done()) {
      const BackwardStep step = walk.step();
      const typename Pairs::PairScoring scoring(p_, job_.tile.sequence, step.head);
      const u32 stage = feed.land();
      walk.advance();
      feed.before_dots();
      if constexpr (C.chunk < C.inner) feed.after_dots();
      PairGradients gradients;
#pragma unroll 1
      for (int row = 0; row < C.inner; row += C.chunk) {
        Pairs pairs(scoring, dropout_, job_.tile.first + first_row_, step.first + row);
        gradients = absorb(pairs, outer_width, stage, row, step.masked, feed);
        if constexpr (C.chunk == C.inner) feed.after_scores();
        if constexpr (C.keeps_depth() && !C.hides_additions())
          multiply<kChunk>(depth_sums_, gradients, InnerDepth(stage, row, member_ * kDepth));
      }
      if constexpr (C.chunk < C.inner) feed.after_scores();
      if constexpr (Feed::kNeedsBarrier || C.adds_grad_q()) __syncthreads();
      end_schedule();
      feed.after_barrier();
      if constexpr (C.adds_grad_q()) add_to_queries(step, stage, gradients);
    }
    if constexpr (kF.async_copy) wait_for_async_copies();
  }

  __device__ __forceinline__ void load_statistics() {
#pragma unroll
    for (int line = 0; line < Tile::kLines; ++line) {
      const i64 row = job_.padded_row(p_, job_.head, job_.tile.first + first_row_ + Tile::row(line));
      shifts_.lines[line] = p_.backward.shifts[row];
      means_.lines[line] = p_.backward.means[row];
    }
  }

  /// Takes the chunk that starts at `row` of the stage as far as the values' gradients.
  template <class OuterWidth>
  __device__ __forceinline__ PairGradients absorb(Pairs& pairs, const OuterWidth& outer_width, u32 stage, int row,
                                                  bool masked, Feed& feed) {
    const u32 widths = stage + C.inner_depth().bytes();
    shifts_.address = stage + C.statistics_offset() + (4 * (row + Tile::first_column()));
    means_.address = shifts_.address + (4 * C.inner);
    Tile dots;
    Tile gradients;
    const auto find_gradients = [&] {
      multiply<kWidth>(gradients, outer_width, Right<C.inner_width(), Lie::along>(widths, row, member_ * kWidth));
    };
    multiply<kDepth>(dots, Left<C.outer_depth()>(shared_base(), first_row_, member_ * kDepth),
                     Right<C.inner_depth(), Lie::along>(stage, row, member_ * kDepth));
    if constexpr (C.chunk == C.inner) feed.after_dots();
    if constexpr (C.team > 1) {
      TeamSums<C>::give(dots, warp_, 0);
      if constexpr (C.differentiates()) {
        find_gradients();
        TeamSums<C>::give(gradients, warp_, 1);
      }
      __syncthreads();
      TeamSums<C>::take(dots, warp_, 0);
    }
    pairs.weigh(dots, shifts_, masked);
    if constexpr (C.grad_v) {
      multiply<kChunk>(width_sums_, rounded<C.type>(pairs.probabilities()),
                       Right<C.inner_width(), Lie::across>(widths, row, member_ * kWidth));
      end_schedule();
    }
    if constexpr (C.differentiates()) {
      if constexpr (C.team > 1) {
        TeamSums<C>::take(gradients, warp_, 1);
      } else {
        find_gradients();
      }
      pairs.differentiate(gradients, means_, member_ == 0);
    }
    if (C.adds_grad_q() && member_ == 0)
      gradients.template store<C.pairs()>(shared_base() + C.pairs_offset(), first_row_, row);
    return rounded<C.type>(gradients);
  }

  __device__ __forceinline__ void add_to_queries(const BackwardStep& step, u32 stage, const PairGradients& gradients) {
    if constexpr (C.hides_additions()) {
      multiply<kChunk>(depth_sums_, gradients,
                       Adding{InnerDepth(stage, 0, member_ * kDepth), {p_, job_, step, static_cast<u32>(warp_)}});
    } else {
#pragma unroll 1
      for (int first = 0; first < C.pieces(); first += C.warps()) {
        if (C.pieces() % C.warps() == 0 || first + warp_ < C.pieces())
          QueryPiece<C>(p_, job_, step, first + warp_).add_all();
      }
    }
  }

  template <int Columns>
  __device__ __forceinline__ void write(const SumTile<kF, C.warp_rows, Columns>& sums, const Grid& grid, int columns,
                                        float factor) const {
#pragma unroll
    for (int line = 0; line < Tile::kLines; ++line) {
      const int row = first_row_ + Tile::row(line);
      const i64 offset = grid.offset(job_.tile.sequence.index, (i64{job_.head} * job_.splits) + job_.split,
                                     job_.outer().first + job_.tile.first + row) +
                         (member_ * Columns);
      sums.template write<C.out>(line, static_cast<u8*>(grid.data) + (offset * kBytes<C.out>),
                                 row < job_.tile.rows ? columns - (member_ * Columns) : 0, factor);
    }
  }

  __device__ __forceinline__ void write() const {
    const BackwardParams& b = p_.backward;
    if constexpr (C.keeps_depth())
      write(depth_sums_, C.keys_outside ? b.grad_k : b.grad_q, Job::head_size(p_), p_.scale);
    if constexpr (C.grad_v) write(width_sums_, b.grad_v, Job::value_size(p_), V.dropout ? dropout_.gain() : 1);
  }

  const AttentionParams& p_;
  const Job& job_;
  int warp_;
  int first_row_;
  int member_;  ///< Of its team.
  DropoutPattern dropout_;
  QueryStatistic<C> shifts_{};
  QueryStatistic<C> means_{};
  SumTile<kF, C.warp_rows, kDepth> depth_sums_;
  SumTile<kF, C.warp_rows, kWidth> width_sums_;
};

}  // namespace warpfit::kernels
