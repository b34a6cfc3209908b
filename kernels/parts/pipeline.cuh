#pragma once

#include "kernels/ptx/barrier.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// One role's place in a ring of stages. A stage's `full` barrier counts what producers bring; its `empty` barrier
/// counts the consumer warps, of every block that the stage's copies reach, that have finished with it.
template <int Stages, int Blocks = 1>
class Pipeline {
 public:
  __device__ __forceinline__ explicit Pipeline(u32 barriers) : barriers_(barriers) {
    if constexpr (Blocks > 1) {
      others_empty_ = in_block(empty_at(0).address, static_cast<int>((blockIdx.x ^ lane_index()) % Blocks));
    }
  }

  /// Called by one whole warp.
  __device__ __forceinline__ void init(int producer_arrivals, int consumer_arrivals) const {
    static_assert(Stages <= kWarp);
    if (lane_index() < Stages) {
      full_at(lane_index()).init(producer_arrivals);
      empty_at(lane_index()).init(consumer_arrivals * Blocks);
    }
    publish_barriers();
  }

  [[nodiscard]] __device__ __forceinline__ int stage() const { return stage_; }
  [[nodiscard]] __device__ __forceinline__ Barrier full() const { return full_at(stage_); }

  __device__ __forceinline__ void wait_until_full() const { full().wait(lap_); }
  __device__ __forceinline__ void wait_until_empty() const { empty_at(stage_).wait(lap_ ^ 1); }

  /// Called by each consumer warp. Lane 0 tells its own block, and the next lanes the others.
  __device__ __forceinline__ void release(int stage) const {
    __syncwarp();
    if (lane_index() == 0) empty_at(stage).arrive();
    if constexpr (Blocks > 1) {
      if (lane_index() > 0 && lane_index() < Blocks) Barrier{others_empty_ + (8 * stage)}.arrive_remotely();
    }
  }

  /// For stages that threads, and not the copy engine, write: compute-sanitizer follows only a thread's own arrivals.
  __device__ __forceinline__ void release_by_each_lane(int stage) const { empty_at(stage).arrive(); }

  __device__ __forceinline__ void advance() {
    if (++stage_ == Stages) {
      stage_ = 0;
      lap_ ^= 1;
    }
  }

  /// The place after `stages` stages from the start, for a role that would rather keep one count than a ring.
  [[nodiscard]] __device__ __forceinline__ Pipeline after(u32 stages) const {
    Pipeline moved = *this;
    moved.stage_ = static_cast<int>(stages % Stages);
    moved.lap_ = (stages / Stages) & 1;
    return moved;
  }

  /// The same place in another ring of one block.
  [[nodiscard]] __device__ __forceinline__ Pipeline with_barriers(u32 barriers) const {
    static_assert(Blocks == 1);
    Pipeline other = *this;
    other.barriers_ = barriers;
    return other;
  }

  __device__ __forceinline__ void skip(int stages) {
    const u32 place = stage_ + stages;
    stage_ = static_cast<int>(place % Stages);
    lap_ ^= (place / Stages) & 1;
  }

  /// Keeps the producer's block alive while other blocks may still signal its barriers.
  __device__ __forceinline__ void drain() {
    for (int i = 0; i < Stages; ++i, advance()) wait_until_empty();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Barrier full_at(int stage) const { return {barriers_ + (8 * stage)}; }
  [[nodiscard]] __device__ __forceinline__ Barrier empty_at(int stage) const { return full_at(Stages + stage); }

  u32 barriers_;
  u32 others_empty_ = 0;
  int stage_ = 0;
  u32 lap_ = 0;
};

}  // namespace warpfit::kernels
