#pragma once

#include "kernels/attention/wgmma/backward_parts.cuh"

namespace warpfit::kernels {

/// The one product that needs both warpgroups' keys: a step's share of grad_q. The gradients by the scores cross
/// through shared memory, and are multiplied a step later, so that neither warpgroup waits for the other.
template <WgmmaBackwardConfig C, class Mma>
class QuerySums {
 public:
  using Parts = BackwardParts<C>;
  using Ring = Pipeline<2>;
  static constexpr int kSteps = C.inner / 16;
  using Sums = float[C.sum_width() / 2];

  __device__ __forceinline__ static Ring ring() { return Ring(Parts::Mail::barriers(3)); }

  __device__ __forceinline__ explicit QuerySums(int warp) : warp_(warp) {}

  __device__ __forceinline__ void publish(const u32 (&gradients)[kSteps][4]) {
    const Ring writing = ring().after(published_++);
    writing.wait_until_empty();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) store_matrices(tile(writing).fragment(step, 16 * warp_), gradients[step]);
    fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) writing.full().arrive();
  }

  /// Remembers where the step just published is to be added.
  __device__ __forceinline__ void aim(const AttentionParams& p, const Job& job, int head, int first_query) {
    const int query = first_query + (16 * (kHalvesQueries ? warp_ : warp_ % 4));
    const int column = kHalvesQueries ? 0 : warp_ / 4 * kWidth;
    float* const sums = p.backward.grad_q_sums + (Parts::padded_row(p, job, head, query) * kColumns) + (16 * column);
    destination_ = query < job.tile.sequence.queries.count ? sums : nullptr;
  }

  /// Takes the step that was published before the last `since`.
  /// Before a job's first step nothing is `due`, and rubbish is multiplied: a branch would serialise every product.
  __device__ __forceinline__ void multiply(Sums& sums, Parts::FirstOuter keys, bool due, int since) {
    const Ring reading = ring().after(published_ - 1 - since);
    if (due) reading.wait_until_full();
    const int half = warp_ / 4;
    declare_overwritten(sums);
    pin(sums);
    begin_mma();
#pragma unroll
    for (int step = 0; step < Parts::kOuter / 16; ++step) {
      Mma::run(sums, tile(reading).across(step, kHalvesQueries ? half : 0),
               keys.across(step, kHalvesQueries ? 0 : half * kWidth / kMmaRows), step > 0);
    }
    commit_mma();
  }

  /// After the wait for `multiply`, and `since` more calls of `publish`.
  __device__ __forceinline__ void add(const Sums& sums, int since) {
    ring().release(static_cast<int>((published_ - 1 - since) % 2));
    if (destination_ == nullptr) return;
    const int lane = lane_index();
    const u32 staging = shared_base() + kSumsOffset + (warp_ * kWarpBytes);
    if (elect_one()) wait_for_stored_boxes<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kWidth / 2; i += 4) {
      store_shared(staging + (128 * i) + (16 * lane), float4{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
    }
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) add_floats_async(destination_, staging, kWarpBytes);
  }

  __device__ __forceinline__ static void close() {
    if (elect_one()) wait_for_stored_boxes<0>();
  }

 private:
  using Tile = HeadTile<C.input, Parts::kOuter, C.inner>;
  static constexpr bool kHalvesQueries = C.halves_queries();
  static constexpr int kWidth = C.sum_width();
  static constexpr int kColumns = Parts::FirstOuter::kPanels * kMmaRows;
  static constexpr int kWarpBytes = 16 * kWidth * 4;
  static constexpr int kExchangeOffset = C.exchange_offset();
  static constexpr int kSumsOffset = C.sums_offset();

  __device__ __forceinline__ static Tile tile(const Ring& at) {
    return Tile(shared_base() + kExchangeOffset + (at.stage() * Tile::kSize));
  }

  int warp_;
  u32 published_ = 0;
  float* destination_ = nullptr;
};

}  // namespace warpfit::kernels
