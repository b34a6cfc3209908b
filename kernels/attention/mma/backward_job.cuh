#pragma once

#include "kernels/attention/mma/backward_config.hpp"
#include "kernels/attention/walk.cuh"
#include "kernels/parts/tile_loader.cuh"
#include "kernels/ptx/schedule.cuh"

namespace warpfit::kernels {

/// What one block does.
template <BackwardConfig C, bool Ragged>
struct BackwardJob {
  OuterTile tile;
  int head;  ///< Of the outer side.
  int split;
  int splits;

  __device__ __forceinline__ explicit BackwardJob(const MmaBackwardParams& params)
      : splits(C.keys_outside && C.out == Type::fp32 ? params.attention.splits : 1) {
    const BackwardOrder& order = params.order;
    const u32 block = blockIdx.x / splits;
    const u32 first_strip = block / (order.section * order.tiles) * order.section;
    const u32 strips = min(order.section, order.strips - first_strip);
    const u32 within = block - (first_strip * order.tiles);
    const u32 strip = first_strip + (within % strips);
    const u32 rank = within / strips;
    const u32 slot = (strip / order.heads * order.tiles) + (C.keys_outside ? rank : order.tiles - 1 - rank);
    tile = OuterTile::at<Ragged>(params.attention.sequences, static_cast<int>(slot), C.outer, C.keys_outside);
    head = static_cast<int>(strip % order.heads);
    split = static_cast<int>(blockIdx.x % splits);
  }

  [[nodiscard]] __device__ __forceinline__ Span outer() const {
    return C.keys_outside ? tile.sequence.keys : tile.sequence.queries;
  }
  [[nodiscard]] __device__ __forceinline__ Span inner() const {
    return C.keys_outside ? tile.sequence.queries : tile.sequence.keys;
  }

  /// Starts to load the rows of one `side` from `first` on.
  template <class Loader>
  __device__ __forceinline__ void start(Loader& loader, u32 destination, const Grid& grid, int of_head, Span side,
                                        int first, int columns) const {
    const i64 offset = grid.offset(tile.sequence.index, of_head, side.first + first);
    loader.start(destination, side.count - first, columns,
                 EvenRows{static_cast<const u8*>(grid.data) + (2 * offset), afresh(2 * grid.strides[2])});
  }

  /// Where a query lies in the arrays of `BackwardParams`.
  [[nodiscard]] __device__ __forceinline__ i64 padded_row(const AttentionParams& p, int query_head, int query) const {
    return (query_head * p.backward.padded_rows) + tile.sequence.padded_first(p.sequences) + query;
  }

  __device__ __forceinline__ static int head_size(const AttentionParams& p) { return C.whole ? C.depth : p.head_size; }
  __device__ __forceinline__ static int value_size(const AttentionParams& p) {
    return C.whole ? C.width : p.value_size;
  }
};

/// One inner tile.
struct BackwardStep {
  int head;  ///< A query head.
  int first;
  bool masked;
};

/// A block's steps: with keys outside, the walks of all the query heads that read them.
template <BackwardConfig C, Variant V>
class BackwardWalk {
 public:
  using Job = BackwardJob<C, V.ragged>;
  /// Without a map all heads walk alike, and the last one starts over at the end. Loading that tile again costs less
  /// than the branches would, which keep addresses from being worked out while the tensor cores run.
  static constexpr bool kAlwaysHasStep = !V.mapped();

  __device__ __forceinline__ BackwardWalk(const AttentionParams& p, const Job& job)
      : p_(p),
        job_(job),
        head_(C.keys_outside ? job.head * p.group : job.head),
        end_(head_ + (C.keys_outside ? p.group : 1)),
        fresh_(start()),
        walk_(fresh_) {
    if constexpr (V.mapped()) {
      skip_idle_heads();
    } else if (walk_.done()) {
      head_ = end_;
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool done() const { return head_ == end_; }
  [[nodiscard]] __device__ __forceinline__ BackwardStep step() const {
    return {min(head_, end_ - 1), walk_.first(), walk_.masked()};
  }
  __device__ __forceinline__ void advance() {
    walk_.advance();
    if constexpr (V.mapped()) {
      skip_idle_heads();
    } else if (walk_.done()) {
      ++head_;
      walk_ = fresh_;
    }
  }

 private:
  using Walk = TileWalk<C.tiling(), V>;

  [[nodiscard]] __device__ __forceinline__ Walk start() const {
    Walk walk(p_, job_.tile, head_);
    if constexpr (C.keys_outside && C.out == Type::fp32) walk.keep_part(job_.split, job_.splits);
    return walk;
  }

  __device__ __forceinline__ void skip_idle_heads() {
#pragma unroll 1
    while (walk_.done() && ++head_ < end_) walk_ = start();
  }

  const AttentionParams& p_;
  const Job& job_;
  int head_;
  int end_;
  Walk fresh_;
  Walk walk_;
};

}  // namespace warpfit::kernels
