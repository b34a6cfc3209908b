#pragma once

#include "kernels/attention/mma/forward_job.cuh"
#include "kernels/parts/tile_loader.cuh"

namespace warpfit::kernels {

/// Brings the tiles of K and V that a `Walk` names into shared memory, ahead of their use. All threads call `keys` and
/// then `values` for each tile, and must be done with a tile's K by `values` and with its V by the next `keys`.
template <ForwardConfig C, class Job, class Walk>
class KeyFeed {
 public:
  /// Commits a group of copies for each tile that it starts, the first of which includes the caller's.
  __device__ __forceinline__ KeyFeed(const AttentionParams& p, const Job& job, const Walk& walk)
      : p_(p), job_(job), ahead_(walk), k_(origin(p.k, 0)), v_(origin(p.v, job.first_column)) {
    if constexpr (C.stages == 1) {
      start_keys(0);
      commit();
    } else {
#pragma unroll 1
      for (int stage = 0; stage < C.stages - 1; ++stage) start_both(stage * C.buffer_bytes());
    }
  }

  /// Waits until the whole block's first group of copies has landed.
  __device__ __forceinline__ static void wait_for_oldest() {
    if constexpr (C.has.async_copy) wait_for_copies<(C.buffers() > 1 ? C.stages - 2 : 0)>();
    __syncthreads();
  }

  [[nodiscard]] __device__ __forceinline__ u32 keys() {
    if constexpr (C.stages == 1) {
      k_loader_.finish();
      wait_for_oldest();
      start_values(0);
      commit();
      ahead_.advance();
    } else if constexpr (C.copies_async()) {
      wait_for_oldest();
      const u32 freed = buffer_;
      buffer_ = buffer_ == kLastBuffer ? 0 : buffer_ + C.buffer_bytes();
      start_both(freed);
    } else {
      wait_for_oldest();
      k_loader_.finish();
      v_loader_.finish();
      __syncthreads();
      start_both(0);
    }
    return shared_base() + buffer_;
  }

  [[nodiscard]] __device__ __forceinline__ u32 values() {
    if constexpr (C.stages == 1) {
      v_loader_.finish();
      wait_for_oldest();
      start_keys(0);
      commit();
    }
    return shared_base() + buffer_ + C.k_tile().bytes();
  }

 private:
  static constexpr u32 kLastBuffer = (C.buffers() - 1) * C.buffer_bytes();
  static constexpr int kElement = kBytes<C.kv>;
  static_assert(C.copies_async() || C.stages <= 2);

  __device__ __forceinline__ static void commit() {
    if constexpr (C.has.async_copy) commit_copies();
  }

  [[nodiscard]] __device__ __forceinline__ const u8* origin(const Grid& grid, int column) const {
    const Sequence& sequence = job_.tile.sequence;
    const i64 offset = grid.offset(C.paged ? 0 : sequence.index, job_.kv_head, sequence.keys.first) + column;
    return static_cast<const u8*>(grid.data) + (offset * kElement);
  }

  template <class Loader>
  __device__ __forceinline__ void start(Loader& loader, u32 offset, const Grid& grid, const u8* origin, int columns) {
    const u32 tile = shared_base() + offset;
    // The branch also keeps ptxas from moving loads into registers toward their stores.
    if (ahead_.done()) {
      loader.skip(tile, columns);
      return;
    }
    const Sequence& sequence = job_.tile.sequence;
    const int first = ahead_.first();
    const EvenRows rows{origin, grid.strides[2] * kElement};
    if constexpr (C.paged) {
      const u32 page_size = C.page_size > 0 ? C.page_size : p_.sequences.page_size;
      loader.start(tile, sequence.keys.count - first, columns, [&](int row) {
        const u32 key = first + row;
        const EvenRows pages{rows(static_cast<int>(key % page_size)), grid.strides[0] * kElement};
        return pages(sequence.page_at(p_.sequences, static_cast<int>(key / page_size)));
      });
    } else {
      loader.start(tile, sequence.keys.count - first, columns, EvenRows{rows(first), rows.stride_bytes});
    }
  }

  __device__ __forceinline__ void start_keys(u32 buffer) { start(k_loader_, buffer, p_.k, k_, Job::head_size(p_)); }
  __device__ __forceinline__ void start_values(u32 buffer) {
    start(v_loader_, buffer + C.k_tile().bytes(), p_.v, v_, job_.columns);
  }
  __device__ __forceinline__ void start_both(u32 buffer) {
    start_keys(buffer);
    start_values(buffer);
    if (!ahead_.done()) ahead_.advance();
    commit();
  }

  const AttentionParams& p_;
  const Job& job_;
  Walk ahead_;
  const u8* k_;
  const u8* v_;
  u32 buffer_ = kLastBuffer;  ///< That is being read.
  TileLoader<C.has, C.k_tile(), C.threads(), C.kv> k_loader_;
  TileLoader<C.has, C.v_tile(), C.threads(), C.kv> v_loader_;
};

}  // namespace warpfit::kernels
