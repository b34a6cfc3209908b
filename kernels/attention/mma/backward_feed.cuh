#pragma once

#include "kernels/attention/mma/backward_job.cuh"

namespace warpfit::kernels {

/// Brings inner tiles to the stages. A tile is started during the step before its own, at the moment that suits
/// the chip and the room; all threads tell it of each moment, with the walk already at the next tile.
template <BackwardConfig C, Variant V>
class BackwardFeed {
 public:
  using Walk = BackwardWalk<C, V>;
  using Job = Walk::Job;

  /// Whether each step needs a barrier after its last read of the stage.
  static constexpr bool kNeedsBarrier = C.stages == 1;

  __device__ __forceinline__ BackwardFeed(const AttentionParams& p, const Job& job, const Walk& walk)
      : p_(p), job_(job), walk_(walk) {
    if constexpr (C.has.async_copy || kWaitsInRegisters) start();
  }

  /// Returns the stage of the walk's tile, once the whole block can read it.
  [[nodiscard]] __device__ __forceinline__ u32 land() {
    if constexpr (C.has.async_copy) {
      wait_for_async_copies();
    } else {
      if constexpr (!kWaitsInRegisters) start();
      finish();
    }
    __syncthreads();
    const u32 landed = stage();
    if constexpr (C.stages == 2) second_ = !second_;
    return landed;
  }

  /// Few threads have a part in this, so it takes a branch, which would part two products anywhere else.
  __device__ __forceinline__ void before_dots() {
    if (C.stages == 2 && has_next()) start_statistics();
  }
  __device__ __forceinline__ void after_dots() {
    if (C.stages == 2 && has_next()) start_operands();
  }
  /// Registers are freer now.
  __device__ __forceinline__ void after_scores() {
    if (kWaitsInRegisters && has_next()) start();
  }
  __device__ __forceinline__ void after_barrier() {
    if (C.has.async_copy && C.stages == 1 && has_next()) start();
  }

 private:
  static constexpr bool kWaitsInRegisters = C.waiting_registers() > 0;
  static_assert(C.stages <= (C.has.async_copy ? 2 : 1) && 2 * C.inner <= C.threads());

  [[nodiscard]] __device__ __forceinline__ bool has_next() const { return Walk::kAlwaysHasStep || !walk_.done(); }
  [[nodiscard]] __device__ __forceinline__ u32 stage() const {
    return shared_base() + C.stages_offset() + (second_ ? C.stage_bytes() : 0);
  }

  __device__ __forceinline__ void start() {
    start_statistics();
    start_operands();
  }

  __device__ __forceinline__ void start_operands() {
    const BackwardStep step = walk_.step();
    const int head = C.keys_outside ? step.head : step.head / p_.group;
    job_.start(depth_, stage(), C.keys_outside ? p_.q : p_.k, head, job_.inner(), step.first, Job::head_size(p_));
    if constexpr (!kWaitsInRegisters) depth_.finish();
    job_.start(width_, stage() + C.inner_depth().bytes(), C.keys_outside ? p_.backward.grad_out : p_.v, head,
               job_.inner(), step.first, Job::value_size(p_));
  }

  /// A row past the sequence's end repeats the first, since what lies there need not be a number.
  __device__ __forceinline__ void start_statistics() {
    if constexpr (!C.keys_outside) return;
    const BackwardStep step = walk_.step();
    const auto row = static_cast<int>(threadIdx.x % C.inner);
    const float* source =
        (threadIdx.x < C.inner ? p_.backward.shifts : p_.backward.means) +
        job_.padded_row(p_, step.head, step.first + (row < job_.inner().count - step.first ? row : 0));
    if constexpr (!C.has.async_copy) {
      statistic_ = *source;
    } else if (has_statistic()) {
      copy_word_async(statistic_place(), source);
    }
  }

  __device__ __forceinline__ static bool has_statistic() {
    return C.threads() == 2 * C.inner || threadIdx.x < 2 * C.inner;
  }
  [[nodiscard]] __device__ __forceinline__ u32 statistic_place() const {
    return stage() + C.statistics_offset() + (4 * threadIdx.x);
  }

  __device__ __forceinline__ void finish() const {
    if constexpr (kWaitsInRegisters) depth_.finish();
    width_.finish();
    if (C.keys_outside && has_statistic()) store_shared(statistic_place(), statistic_);
  }

  const AttentionParams& p_;
  const Job& job_;
  const Walk& walk_;
  bool second_ = false;
  TileLoader<C.has, C.inner_depth(), C.threads()> depth_;
  TileLoader<C.has, C.inner_width(), C.threads()> width_;
  float statistic_ = 0;
};

}  // namespace warpfit::kernels
