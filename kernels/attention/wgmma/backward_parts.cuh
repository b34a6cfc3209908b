#pragma once

#include "kernels/attention/wgmma/jobs.cuh"
#include "kernels/attention/wgmma/tile.cuh"
#include "kernels/attention/wgmma/writer.cuh"

namespace warpfit::kernels {

/// What the backward kernel's producer and consumers both know: the rings, their tiles, and where results go.
template <WgmmaBackwardConfig C>
struct BackwardParts {
  static constexpr Tiling kTiling = C.tiling();
  static constexpr int kOuter = WgmmaBackwardConfig::kOuter;
  using Mail = Mailbox<C.mailbox_offset()>;
  using FirstOuter = HeadTile<C.input, kOuter, C.first_depth>;
  using SecondOuter = HeadTile<C.input, kOuter, C.second_depth>;
  using FirstInner = HeadTile<C.input, C.inner, C.first_depth>;
  using SecondInner = HeadTile<C.input, C.inner, C.second_depth>;
  static constexpr bool kTwoRings = C.has_two_rings();
  static constexpr int kOuterBytes = C.outer_bytes();
  static constexpr int kInnerBytes = C.inner_bytes();
  static constexpr int kStatisticsBytes = C.statistics_bytes();

  Pipeline<C.outer_stages> outer_ring{Mail::barriers(0)};
  Pipeline<C.stages> inner_ring{Mail::barriers(1)};

  /// For the second inner operand. It keeps step with `inner_ring`, which brings all else.
  [[nodiscard]] __device__ __forceinline__ Pipeline<C.stages> second_ring() const {
    return kTwoRings ? inner_ring.with_barriers(Mail::barriers(2)) : inner_ring;
  }

  [[nodiscard]] __device__ __forceinline__ FirstOuter first_outer() const {
    return FirstOuter(shared_base() + (outer_ring.stage() * kOuterBytes));
  }
  [[nodiscard]] __device__ __forceinline__ SecondOuter second_outer() const {
    return SecondOuter(first_outer().address() + FirstOuter::kSize);
  }
  [[nodiscard]] __device__ __forceinline__ FirstInner first_inner() const {
    return FirstInner(shared_base() + kInnerOffset + (inner_ring.stage() * kInnerBytes));
  }
  [[nodiscard]] __device__ __forceinline__ SecondInner second_inner() const {
    return SecondInner(first_inner().address() + FirstInner::kSize);
  }
  /// The stage's shifts, and then its means.
  [[nodiscard]] __device__ __forceinline__ u32 statistics() const {
    return shared_base() + kStatisticsOffset + (inner_ring.stage() * kStatisticsBytes);
  }

  /// With the keys outside a job's head is a KV head, and a step says which query head of its group it brings.
  __device__ __forceinline__ static int query_head(const AttentionParams& p, const Job& job, int in_group) {
    return C.keys_outside ? (job.head * p.group) + in_group : job.head;
  }

  /// Where query `query` of a head is in the arrays of `BackwardParams`.
  __device__ __forceinline__ static i64 padded_row(const AttentionParams& p, const Job& job, int head, int query) {
    return (head * p.backward.padded_rows) + job.tile.sequence.padded_first(p.sequences) + query;
  }

  /// From the job's row `row` on.
  __device__ __forceinline__ static ResultRows<C.output> gradient_rows(const AttentionParams& p, const Job& job,
                                                                       bool second, int row) {
    const Sequence& sequence = job.tile.sequence;
    const Grid& grid = !C.keys_outside ? p.backward.grad_q : second ? p.backward.grad_v : p.backward.grad_k;
    const int head = C.keys_outside ? (job.head * p.splits) + job.part : job.head;
    const int first = (C.keys_outside ? sequence.keys.first : sequence.queries.first) + job.tile.first;
    return ResultRows<C.output>::of(grid, sequence.index, head, first + row, job.tile.rows - row, 0,
                                    second ? p.value_size : p.head_size);
  }

 private:
  static constexpr int kInnerOffset = C.inner_offset();
  static constexpr int kStatisticsOffset = C.statistics_offset();
};

}  // namespace warpfit::kernels
