#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/split/mainloop.cuh"

namespace warpfit::kernels {

/// Adds up the sums of a cluster's blocks and writes the outputs. Each block owns a range of patches, is sent the
/// others' sums for them, and adds them in a fixed order, so the bits never vary. It needs no global memory, and no
/// block waits for one outside its cluster.
template <SplitConfig C>
class SplitReduction {
 public:
  __device__ __forceinline__ SplitReduction(const SplitParams& params, Barrier arrivals)
      : params_(params),
        arrivals_(arrivals),
        splits_(params.splits),
        rank_(static_cast<int>(blockIdx.x % static_cast<u32>(splits_))),
        share_(kE.grouped ? ceil_div(kPatches, splits_) : params.patches_per_block) {}

  /// Called by one thread before the block first synchronises.
  __device__ __forceinline__ void init() const { arrivals_.init(1); }

  /// Called by every consumer warp.
  __device__ __forceinline__ void run(const float (&sums)[C.tokens / 2], const SplitWork<C>& work, int warp) const {
    if (threadIdx.x == 0) arrivals_.arrive_expecting(owned_by(rank_) * (splits_ - 1) * kSlotBytes);
    named_sync(1, kThreads);  // This block's stages are free.
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float* s = &sums[4 * group];
      store_shared(outbox(((warp % kWarpsPerHalf) * kGroups) + group) + place_in_slot(warp / kWarpsPerHalf),
                   float4{s[0], s[1], s[2], s[3]});
    }
    if (splits_ > 1) fence_async_proxy();
    named_sync(1, kThreads);
    if (splits_ > 1) {
      cluster_sync();  // So are the others'.
      if (elect_one()) send(warp);
      __syncwarp();
    }

    const int owned = owned_by(rank_);
    const float scale = global_scale_of<kE>(params_.epilogue, work.weight.group()) * kUnit;
    Addends next = fetch(warp, work);
    arrivals_.wait(0);
    if (splits_ > 1) cluster_arrive();
#pragma unroll 1
    for (int slot = warp; slot < owned; slot += kWarps) {
      const Addends addends = next;
      next = fetch(slot + kWarps, work);
      finish(slot, work, addends, scale);
    }
    if (splits_ > 1) cluster_wait();  // The outbox must outlive the copies that read it.
  }

  /// The other warps' part in the cluster's barriers.
  __device__ __forceinline__ void stand_by() const {
    if (splits_ == 1) return;
    cluster_sync();
    cluster_sync();
  }

 private:
  static constexpr EpilogueConfig kE = C.epilogue;
  static constexpr float kUnit = C.fp4 && C.weight_scale == Type::e4m3 ? kNvfp4Unit<C.x> : 1;
  static constexpr int kHalves = C.halves();
  static constexpr int kPatches = C.patches();
  static constexpr int kSlotBytes = kHalves * kPatchBytes;
  static constexpr int kGroups = C.tokens / 8;
  static constexpr int kWarpsPerHalf = C.out_width() / 16;
  static constexpr int kWarps = 4 * C.consumers;
  static constexpr int kThreads = kWarps * kWarp;

  /// Loaded a patch ahead, and left as bits so that nothing waits for them.
  struct Addends {
    u32 bias[2][kHalves];
    u32 residual[4];
  };

  /// A thread's value i of a patch is `i % 2` rows and `8 (i / 2)` columns from here.
  struct Place {
    int row;
    int column;
  };

  [[nodiscard]] __device__ __forceinline__ int owned_by(int rank) const {
    return max(0, min(share_, kPatches - (rank * share_)));
  }
  __device__ __forceinline__ static u32 outbox(int patch) { return shared_base() + (patch * kSlotBytes); }
  /// For the block that stands `distance` ranks before this one.
  [[nodiscard]] __device__ __forceinline__ u32 inbox(int distance) const {
    return outbox(kPatches + ((distance - 1) * share_));
  }
  __device__ __forceinline__ static u32 place_in_slot(int half) { return (half * kPatchBytes) + (16 * lane_index()); }

  /// One bulk copy for each owner. Stores by single threads reach another block several times more slowly.
  __device__ __forceinline__ void send(int warp) const {
#pragma unroll 1
    for (int distance = warp + 1; distance < splits_; distance += kWarps) {
      const int owner = rank_ + distance - (rank_ + distance < splits_ ? 0 : splits_);
      const int bytes = owned_by(owner) * kSlotBytes;
      if (bytes > 0) copy_to_block(owner, inbox(distance), outbox(owner * share_), bytes, arrivals_);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Place place_of(int slot, const SplitWork<C>& work) const {
    const u32 patch = (rank_ * share_) + slot;
    return {work.x.first_row() + static_cast<int>(8 * (patch % kGroups)) + (2 * (lane_index() % 4)),
            work.weight.first_row() + static_cast<int>(16 * (patch / kGroups)) + (lane_index() / 4)};
  }

  [[nodiscard]] __device__ __forceinline__ bool inside(const SplitWork<C>& work, Place place, int i) const {
    const int row = place.row + (i % 2);
    return (!kE.grouped || row >= work.x.first_row() + work.lead) && row < work.x.rows() &&
           place.column + (8 * (i / 2)) < params_.epilogue.columns;
  }

  [[nodiscard]] __device__ __forceinline__ EpilogueParams epilogue_for(const SplitWork<C>& work) const {
    return epilogue_of<kE>(params_.epilogue, work.x.group(), work.x.rows());
  }

  [[nodiscard]] __device__ __forceinline__ Addends fetch(int slot, const SplitWork<C>& work) const {
    const EpilogueParams p = epilogue_for(work);
    Addends addends{};
    if (slot >= owned_by(rank_)) return addends;
    const Place place = place_of(slot, work);
    if constexpr (kE.has_residual) {
      const View residual = view_from<kE.residual>(p.residual, place.row, place.column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u8* address = address_of<kE.residual>(residual, i % 2, 8 * (i / 2));
        addends.residual[i] = inside(work, place, i) ? load_bits<kE.residual>(address) : 0;
      }
    }
    if constexpr (kE.has_bias) {
#pragma unroll
      for (int i = 0; i < 2 * kHalves; ++i) {
        const int own = min(place.column + (8 * (i % 2)), p.columns - 1);
        const int column = kE.interleaved ? (2 * own) + (i / 2) : own + ((i / 2) * p.columns);
        addends.bias[i % 2][i / 2] = load_bits<kE.bias>(address_of<kE.bias>(p.bias, 0, column));
      }
    }
    return addends;
  }

  __device__ __forceinline__ static void add_patch(float (&totals)[4][kHalves], u32 slot_address) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const float4 sent = load_shared_float4(slot_address + place_in_slot(half));
      totals[0][half] += sent.x;
      totals[1][half] += sent.y;
      totals[2][half] += sent.z;
      totals[3][half] += sent.w;
    }
  }

  __device__ __forceinline__ void finish(int slot, const SplitWork<C>& work, const Addends& addends,
                                         float scale) const {
    float totals[4][kHalves]{};
    add_patch(totals, outbox((rank_ * share_) + slot));
#pragma unroll 1
    for (int distance = 1; distance < splits_; ++distance) add_patch(totals, inbox(distance) + (slot * kSlotBytes));

    const Place place = place_of(slot, work);
    const View out = view_from<kE.out>(epilogue_for(work).out, place.row, place.column);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        totals[i][half] *= scale;
        if constexpr (kE.has_bias) totals[i][half] += to_float<kE.bias>(addends.bias[i / 2][half]);
      }
      float value = activate_and_gate<kE>(totals[i]);
      if constexpr (kE.has_residual) value += to_float<kE.residual>(addends.residual[i]);
      store_if<kE.out>(inside(work, place, i), address_of<kE.out>(out, i % 2, 8 * (i / 2)), value);
    }
  }

  const SplitParams& params_;
  Barrier arrivals_;
  int splits_;
  int rank_;
  int share_;
};

}  // namespace warpfit::kernels
