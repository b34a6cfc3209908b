#pragma once

#include "kernels/attention/walk.cuh"
#include "kernels/attention/wgmma/backward_parts.cuh"

namespace warpfit::kernels {

/// One warp.
template <WgmmaBackwardConfig C, Variant V>
class BackwardProducer : BackwardParts<C> {
 public:
  __device__ __forceinline__ explicit BackwardProducer(const WgmmaAttentionParams& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    if (elect_one()) {
      prefetch_map(params_.q);
      prefetch_map(params_.k);
      prefetch_map(params_.v);
      prefetch_map(params_.grad_out);
      if constexpr (C.keys_outside) prefetch_map(params_.statistics);
    }
    wait_for_previous_kernel();
    JobQueue<Parts::kTiling, V.ragged> queue(params_);
    u32 number = 0;
    for (Job job{}; queue.take(job);) {
      Steps steps(params_.call, job);
      if (steps.done()) {
        queue.ask();
        if (C.first_gradient) Parts::gradient_rows(params_.call, job, false, 0).clear();
        if (C.second_gradient) Parts::gradient_rows(params_.call, job, true, 0).clear();
        continue;
      }
      // The first inner tile has room sooner than the outer one, unless that has a stage to spare.
      for (bool starts = true; !steps.done(); starts = false) {
        Step step = steps.current();
        steps.advance(params_.call, job);
        if (steps.done()) {
          step.flags |= Step::kLast;
          queue.ask();
        }
        if (starts && C.outer_stages > 1) load_outer(job, number++);
        load_inner(job, step);
        if (starts && C.outer_stages == 1) load_outer(job, number++);
      }
    }
    let_next_kernel_start();
    if constexpr (V.mask_bits) wait_for_async_copies();
    this->inner_ring.wait_until_empty();
    if (elect_one()) {
      Mail::post(this->inner_ring.stage(), Step{0, Step::kStop});
      this->inner_ring.full().arrive();
    }
  }

 private:
  using Parts = BackwardParts<C>;
  using Mail = Parts::Mail;

  /// A job's walks, one for each of its query heads.
  class Steps {
   public:
    __device__ __forceinline__ Steps(const AttentionParams& p, const Job& job)
        : head_(C.keys_outside ? job.part * p.group / p.splits : 0),
          end_(C.keys_outside ? (job.part + 1) * p.group / p.splits : 1),
          walk_(walk_of(p, job, head_)) {
      settle(p, job);
    }

    [[nodiscard]] __device__ __forceinline__ bool done() const { return walk_.done(); }
    [[nodiscard]] __device__ __forceinline__ Step current() const {
      return {walk_.first(), (static_cast<u32>(head_) << Step::kHeadShift) | (walk_.masked() ? Step::kMasked : 0)};
    }
    __device__ __forceinline__ void advance(const AttentionParams& p, const Job& job) {
      walk_.advance();
      settle(p, job);
    }

   private:
    using Walk = TileWalk<Parts::kTiling, V>;

    /// Tiles of one document all end on the same queries. Starting there lets their blocks share what is in L2.
    __device__ __forceinline__ static Walk walk_of(const AttentionParams& p, const Job& job, int head) {
      Walk walk(p, job.tile, Parts::query_head(p, job, head));
      if constexpr (V.mapped()) walk.descend();
      return walk;
    }

    __device__ __forceinline__ void settle(const AttentionParams& p, const Job& job) {
      while (walk_.done() && ++head_ < end_) walk_ = walk_of(p, job, head_);
    }

    int head_;
    int end_;
    Walk walk_;
  };

  __device__ __forceinline__ static RowSource rows_of(const Job& job, bool keys, int head, int first) {
    const Sequence& sequence = job.tile.sequence;
    const Span span = keys ? Span{sequence.keys} : Span{sequence.queries};
    return {sequence.index, head, span.first + first, span.count - first};
  }

  __device__ __forceinline__ void load_outer(const Job& job, u32 number) {
    this->outer_ring.wait_until_empty();
    if (elect_one()) {
      const Barrier full = this->outer_ring.full();
      const RowSource rows = rows_of(job, C.keys_outside, job.head, job.tile.first);
      Mail::post(number, job);
      full.arrive_expecting(Parts::kOuterBytes);
      this->first_outer().load(C.keys_outside ? params_.k : params_.q, rows, full);
      if (C.first_gradient) this->second_outer().load(C.keys_outside ? params_.v : params_.grad_out, rows, full);
    }
    this->outer_ring.advance();
  }

  __device__ __forceinline__ void load_inner(const Job& job, Step step) {
    const AttentionParams& p = params_.call;
    const int head = C.keys_outside ? Parts::query_head(p, job, step.head()) : job.head / p.group;
    const RowSource rows = rows_of(job, !C.keys_outside, head, step.first);
    if constexpr (V.mask_bits)
      fetch_mask_bits<Parts::kTiling, Mail>(p, job, Parts::query_head(p, job, step.head()), step);
    if constexpr (Parts::kTwoRings && C.first_gradient) load_second_apart(rows);
    this->inner_ring.wait_until_empty();
    if (elect_one()) {
      const Barrier full = this->inner_ring.full();
      Mail::post(this->inner_ring.stage(), step);
      full.arrive_expecting((Parts::kTwoRings ? Parts::FirstInner::kSize : Parts::kInnerBytes) +
                            Parts::kStatisticsBytes);
      this->first_inner().load(C.keys_outside ? params_.q : params_.k, rows, full);
      if constexpr (!Parts::kTwoRings) load_second(rows);
      if constexpr (C.keys_outside) load_statistics(Parts::padded_row(p, job, 0, step.first), rows, full);
    }
    if constexpr (Parts::kTwoRings && C.second_gradient) load_second_apart(rows);
    this->inner_ring.advance();
  }

  /// Means past the sequence's end arrive as zeros. They must be finite, since a weight of 0 is all that hides them.
  __device__ __forceinline__ void load_statistics(i64 first, RowSource rows, Barrier full) const {
    const int atoms = ceil_div(min(rows.count, C.inner), kRowAtom);
    load_box(this->statistics(), params_.statistics,
             {C.inner - (atoms * kRowAtom), static_cast<int>(static_cast<u64>(first) / kRowAtom) + atoms, rows.head, 0},
             full, CachePolicy::normal());
  }

  __device__ __forceinline__ void load_second(RowSource rows) const {
    this->second_inner().load(C.keys_outside ? params_.grad_out : params_.v, rows, this->second_ring().full());
  }

  __device__ __forceinline__ void load_second_apart(RowSource rows) const {
    this->second_ring().wait_until_empty();
    if (elect_one()) {
      this->second_ring().full().arrive_expecting(Parts::SecondInner::kSize);
      load_second(rows);
    }
  }

  const WgmmaAttentionParams& params_;
};

}  // namespace warpfit::kernels
