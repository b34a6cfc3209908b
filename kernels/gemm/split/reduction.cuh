#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/split/mainloop.cuh"

namespace warpfit::kernels {

/// Adds up the sums of a cluster's blocks and writes the outputs. Patches are dealt out to the blocks in turn; each
/// owner is sent every block's sums for its patches and adds them in rank order, so the bits never vary. It needs no
/// global memory, and no block waits for one outside its cluster.
template <SplitConfig C>
class SplitReduction {
 public:
  __device__ __forceinline__ SplitReduction(const SplitParams& params, Barrier arrivals)
      : params_(params), arrivals_(arrivals), splits_(params.splits), rank_(blockIdx.x % splits_) {}

  /// Called by one thread before the block first synchronises.
  __device__ __forceinline__ void init() const {
    const u32 owned = (kPatches + splits_ - 1 - rank_) / splits_;
    arrivals_.init(1);
    arrivals_.arrive_expecting(static_cast<int>(owned * (splits_ - 1) * kHalves * kPatchBytes));
  }

  /// Called by every consumer warp, once the whole cluster has finished with its stages.
  __device__ __forceinline__ void run(const float (&sums)[C.tokens / 2], const SplitWork<C>& work, int warp) const {
    send(sums, warp);
    named_sync(1, C.consumers * kWarpgroup);
#pragma unroll 1
    for (u32 slot = warp; (slot * splits_) + rank_ < kPatches; slot += 4 * C.consumers) finish(slot, work);
  }

 private:
  static constexpr EpilogueConfig kE = C.epilogue;
  static constexpr int kHalves = C.halves();
  static constexpr u32 kPatches = C.patches();
  static constexpr int kGroups = C.tokens / 8;
  static constexpr int kWarpsPerHalf = C.out_width() / 16;

  [[nodiscard]] __device__ __forceinline__ u32 inbox(u32 slot, u32 sender, int half) const {
    return shared_base() + (((((slot * splits_) + sender) * kHalves) + half) * kPatchBytes) + (16 * lane_index());
  }

  __device__ __forceinline__ void send(const float (&sums)[C.tokens / 2], int warp) const {
    const u32 first_patch = (warp % kWarpsPerHalf) * kGroups;
    u32 slot = first_patch / splits_;
    u32 owner = first_patch % splits_;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float* s = &sums[4 * group];
      const u32 place = inbox(slot, rank_, warp / kWarpsPerHalf);
      if (owner == rank_) {
        store_shared(place, float4{s[0], s[1], s[2], s[3]});
      } else {
        send_to_block(static_cast<int>(owner), place, {s[0], s[1], s[2], s[3]}, arrivals_);
      }
      if (++owner == splits_) {
        owner = 0;
        ++slot;
      }
    }
  }

  __device__ __forceinline__ void finish(u32 slot, const SplitWork<C>& work) const {
    const EpilogueParams& p = params_.epilogue;
    const int patch = static_cast<int>((slot * splits_) + rank_);
    const int first_column = work.weight.first_row + (16 * (patch / kGroups)) + (lane_index() / 4);
    const int first_row = work.x.first_row + (8 * (patch % kGroups)) + (2 * (lane_index() % 4));

    // These loads pass while the other blocks' sums arrive.
    u32 bias[4][kHalves]{};
    u32 residual[4]{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + (i % 2);
      const int column = first_column + (8 * (i / 2));
      if (row >= p.rows || column >= p.columns) continue;
      if constexpr (kE.has_residual) residual[i] = load_bits<kE.residual>(address_of<kE.residual>(p.residual, row, column));
#pragma unroll
      for (int half = 0; half < (kE.has_bias ? kHalves : 0); ++half) {
        bias[i][half] = load_bits<kE.bias>(address_of<kE.bias>(p.bias, 0, column + (half * p.columns)));
      }
    }

    arrivals_.wait(0);
    float totals[4][kHalves]{};
#pragma unroll
    for (u32 sender = 0; sender < kMaxSplits; ++sender) {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const uint4 bits = sender < splits_ ? load_shared_uint4(inbox(slot, sender, half)) : uint4{};
        totals[0][half] += __uint_as_float(bits.x);
        totals[1][half] += __uint_as_float(bits.y);
        totals[2][half] += __uint_as_float(bits.z);
        totals[3][half] += __uint_as_float(bits.w);
      }
    }

#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + (i % 2);
      const int column = first_column + (8 * (i / 2));
#pragma unroll
      for (int half = 0; half < (kE.has_bias ? kHalves : 0); ++half) totals[i][half] += to_float<kE.bias>(bias[i][half]);
      float value = activate_and_gate<kE>(totals[i]);
      if constexpr (kE.has_residual) value += to_float<kE.residual>(residual[i]);
      if (row < p.rows && column < p.columns) store_element<kE.out>(p.out, row, column, value);
    }
  }

  const SplitParams& params_;
  Barrier arrivals_;
  u32 splits_;
  u32 rank_;
};

}  // namespace warpfit::kernels
