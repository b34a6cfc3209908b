#pragma once

#include "kernels/attention/sequence.cuh"
#include "kernels/attention/wgmma/config.hpp"
#include "kernels/parts/pipeline.cuh"
#include "kernels/ptx/copy.cuh"

// Blocks stay resident. A producer warp finds their work, and tells the consumers through shared memory.
namespace warpfit::kernels {

/// One outer tile of one head.
struct Job {
  OuterTile tile;
  int head;
  int part;
};

template <Tiling T, bool Ragged>
class JobQueue {
 public:
  __device__ __forceinline__ explicit JobQueue(const WgmmaAttentionParams& params) : params_(params) {}

  /// Starts to find the next job. Asking late keeps the blocks level, and asking before `take` hides the latency.
  __device__ __forceinline__ void ask() {
    if (!params_.order.by_ticket) {
      // Rounds run forward and back in turn, which evens out jobs that grow shorter.
      next_ = (2 * ((next_ / gridDim.x) + 1) * gridDim.x) - 1 - next_;
    } else if (lane_index() == 0) {
      next_ = gridDim.x + atomicAdd(params_.call.ticket, 1U);
    }
  }

  /// False if none is left. The first needs no `ask`.
  __device__ __forceinline__ bool take(Job& job) const {
    const JobOrder& order = params_.order;
    const u32 index = __shfl_sync(kAllLanes, next_, 0);
    if (index >= order.jobs) return false;
    const u32 whole = index / order.parts;
    const u32 first_plane = whole / (order.section * order.tiles) * order.section;
    const u32 planes = min(order.section, order.planes - first_plane);
    const u32 within = whole - (first_plane * order.tiles);
    const u32 plane = first_plane + (within % planes);
    // Under a causal mask the last queries and the first keys have the most work.
    const u32 tile = T.keys_outside ? within / planes : order.tiles - 1 - (within / planes);
    const auto slot = static_cast<int>((plane / order.heads * order.tiles) + tile);
    job = {OuterTile::at<Ragged>(params_.call.sequences, slot, kOuter, kKeysOutside),
           static_cast<int>(plane % order.heads), static_cast<int>(index % order.parts)};
    return true;
  }

 private:
  static constexpr int kOuter = T.outer();
  static constexpr bool kKeysOutside = T.keys_outside;

  const WgmmaAttentionParams& params_;
  u32 next_ = blockIdx.x;
};

/// Makes the warpgroups issue their products one after another, so that each works out its softmax during the others'.
template <int Consumers, bool Taken>
class Turns {
 public:
  __device__ __forceinline__ explicit Turns(int warp) : consumer_(warp / 4) {
    if (consumer_ == Consumers - 1) pass();
  }

  __device__ __forceinline__ void await() const {
    if constexpr (Taken) named_sync(1 + consumer_, 2 * kWarpgroup);
  }
  __device__ __forceinline__ void pass() const {
    if constexpr (Taken) named_arrive(consumer_ == Consumers - 1 ? 1 : 2 + consumer_, 2 * kWarpgroup);
  }
  /// Takes up the last `pass`.
  __device__ __forceinline__ void close() const {
    if (consumer_ == 0) await();
  }

 private:
  int consumer_;
};

/// What comes with a stage of inner tiles.
struct Step {
  static constexpr u32 kMasked = 1;
  static constexpr u32 kLast = 2;  ///< Of its job.
  static constexpr u32 kStop = 4;  ///< It brings no tile, and the block's work is done.
  static constexpr int kHeadShift = 3;

  int first;
  u32 flags;  ///< Above them, which query head of the group.

  [[nodiscard]] __device__ __forceinline__ bool is(u32 flag) const { return (flags & flag) != 0; }
  [[nodiscard]] __device__ __forceinline__ int head() const { return static_cast<int>(flags >> kHeadShift); }
};

/// The barriers of up to four rings, a `Step` for each stage, and the latest jobs. Consumers read a job when they need
/// it, which spares their registers; the ring of outer tiles keeps the producer from lapping them.
template <int Offset>
struct Mailbox {
  static constexpr int kMostStages = 6;
  static constexpr int kJobs = 4;
  static constexpr int kWasteWords = 96;

  __device__ __forceinline__ static u32 barriers(int ring) { return shared_base() + Offset + (ring * kRingBytes); }

  __device__ __forceinline__ static void post(int stage, Step step) {
    store_shared(step_at(stage), uint2{static_cast<u32>(step.first), step.flags});
  }
  __device__ __forceinline__ static Step step(int stage) {
    // Only the lane that releases the stage reads its step, so that compute-sanitizer can follow the order. The others
    // read a word that nothing writes. The shuffles also show the compiler that branches on the flags are uniform.
    const uint2 words = load_shared_uint2(step_at(lane_index() == 0 ? stage : kMostStages));
    return {__shfl_sync(kAllLanes, static_cast<int>(words.x), 0), __shfl_sync(kAllLanes, words.y, 0)};
  }

  __device__ __forceinline__ static void post(u32 number, const Job& job) { job_at(number) = job; }
  __device__ __forceinline__ static Job job(u32 number) { return job_at(number); }

  /// Words that are never read.
  __device__ __forceinline__ static u32 waste(int index) { return shared_base() + Offset + kWasteOffset + (4 * index); }

 private:
  static constexpr int kRingBytes = 2 * kMostStages * 8;
  static constexpr int kJobsOffset = 448;
  static constexpr int kWasteOffset = kMailboxBytes - (4 * kWasteWords);
  static_assert(kJobsOffset + (kJobs * sizeof(Job)) <= kWasteOffset);

  __device__ __forceinline__ static u32 step_at(int stage) { return barriers(4) + (8 * stage); }
  __device__ __forceinline__ static Job& job_at(u32 number) {
    return static_cast<Job*>(__cvta_shared_to_generic(shared_base() + Offset + kJobsOffset))[number % kJobs];
  }
};

/// Brings a masked tile's bits into L1 a few steps before the consumers read them; from L2 they would cost a
/// microsecond. Shared memory has no room for them, and a copy is the one load that no register waits for.
template <Tiling T, class Mail>
__device__ __forceinline__ void fetch_mask_bits(const AttentionParams& p, const Job& job, int head, Step step) {
  if (!step.is(Step::kMasked)) return;
  static_assert(T.outer() <= 2 * Mail::kWasteWords);
  constexpr int kInner = T.inner();
  const Sequence& sequence = job.tile.sequence;
  const int first_row = (T.keys_outside ? sequence.keys.first : sequence.queries.first) + job.tile.first;
  const int end = min(step.first + kInner, T.keys_outside ? sequence.queries.count : sequence.keys.count);
#pragma unroll 1
  for (int chunk = step.first / PairBits::kChunk; chunk * PairBits::kChunk < end; ++chunk) {
    wait_for_async_copies();  // Two copies to one word would be a race.
                              // Two rows fill a sector.
#pragma unroll 1
    for (int row = 2 * lane_index(); row < job.tile.rows; row += 2 * kWarp) {
      copy_word_async(Mail::waste(row / 2), p.pair_bits.at(sequence.index, head, chunk, first_row + row));
    }
  }
}

}  // namespace warpfit::kernels
