#pragma once

#include "kernels/attention/simt/pairs.cuh"
#include "kernels/attention/simt/seat.cuh"
#include "kernels/attention/softmax.cuh"

namespace warpfit::kernels::simt {

/// A block attends from one tile of queries to one split of their keys, and sums one part of the output's columns.
template <int Rows>
class Forward {
 public:
  __device__ __forceinline__ static void run(const Params& p) {
    const int part = static_cast<int>(blockIdx.x % p.parts);
    const int split = static_cast<int>(blockIdx.x / p.parts % p.call.splits);
    const int rest = static_cast<int>(blockIdx.x / p.parts / p.call.splits);
    // Under a causal mask the last tiles take longest, so they start first.
    const int slot = p.slots - 1 - (rest % p.slots);
    const OuterTile tile = OuterTile::at(p.call.sequences, slot, OwnSeat::kOuter / p.fold, false);
    if (tile.rows <= 0) return;
    Forward block(p, tile, rest / p.slots * p.fold);
    block.walk(split, part * kBlockColumns);
    block.finish(split, part * kBlockColumns);
  }

 private:
  using OwnSeat = Seat<Rows>;

  __device__ __forceinline__ Forward(const Params& p, const OuterTile& tile, int first_head)
      : p_(p), tile_(tile), first_head_(first_head), kv_head_(first_head / p.call.group) {}

  [[nodiscard]] __device__ __forceinline__ int head_of(int row) const { return first_head_ + (row % p_.fold); }
  /// Negative past the tile's end.
  [[nodiscard]] __device__ __forceinline__ int query_of(int row) const {
    return row / p_.fold < tile_.rows ? tile_.first + (row / p_.fold) : -1;
  }
  [[nodiscard]] __device__ __forceinline__ i64 offset_in(const Grid& grid, int head, int query) const {
    return grid.offset(tile_.sequence.index, head, tile_.sequence.queries.first + query);
  }

  [[nodiscard]] __device__ __forceinline__ Row key_row(const Grid& grid, int width, int first) const {
    const Sequence& sequence = tile_.sequence;
    const SequenceParams& lengths = p_.call.sequences;
    if (known_row() >= sequence.keys.count - first) return Row::of(grid, width, false, 0);
    const int key = first + known_row();
    const bool paged = lengths.page_table.data != nullptr;
    return Row::of(grid, width, true,
                   grid.offset(paged ? sequence.page_of(lengths, key) : sequence.index, kv_head_,
                               paged ? key % lengths.page_size : sequence.keys.first + key));
  }

  __device__ __forceinline__ void walk(int split, int first_column) {
    const AttentionParams& call = p_.call;
    const Sequence& sequence = tile_.sequence;
    const TileRange all = TileRange::of(call.sequences, sequence, false, tile_.first, tile_.rows);
    if (all.end == 0) return;
    const int each = ceil_div(all.end - all.begin, call.splits);
    const int end = min(all.end, all.begin + ((split + 1) * each));
    const float scale = call.scale * descale_of(call.q_descale, sequence.index, kv_head_) *
                        descale_of(call.k_descale, sequence.index, kv_head_);
    const int query = query_of(known_row());
    const Row queries = Row::of(call.q, call.head_size, query >= 0, offset_in(call.q, head_of(known_row()), query));
    const Pairs pairs{p_, sequence, head_of(seat_.row()), query_of(seat_.row()), false};
#pragma unroll 1
    for (int tile = all.begin + (split * each); tile < end; ++tile) {
      const int first = (tile * kEdge) + seat_.first_owned();
      const u32 kept = pairs.kept(first, OwnSeat::kOwned);
      if (pairs.is_mapped() && __syncthreads_or(static_cast<int>(kept)) == 0) continue;
      seat_.multiply(queries, key_row(call.k, call.head_size, tile * kEdge), p_.packed, kBoard);
      if (pairs.modifies()) {
        for_each_kept(kept, [&](int i, float dot) { return pairs.score(dot * scale, pairs.at(first + i)).score; });
      }
      absorb(kept, pairs.modifies() ? 1 : scale);
      if (call.dropout.probability > 0) {
        const DropoutPattern pattern = dropout_pattern(call.dropout);
        for_each_kept(kept, [&](int i, float weight) {
          return weight * pattern.factor(sequence.index, pairs.head, pairs.outer, first + i);
        });
      }
      seat_.accumulate(sums_, key_row(call.v, call.value_size, tile * kEdge), first_column, p_.packed);
    }
  }

  template <class Change>
  __device__ __forceinline__ void for_each_kept(u32 kept, const Change& change) const {
#pragma unroll 1
    for (int turn = 0; turn < OwnSeat::kOwned; ++turn) {
      const int i = seat_.element(turn);
      float& number = shared[kBoard + seat_.owned(i)];
      if (has_bit(kept, i)) number = change(i, number);
    }
  }

  /// Turns the board's scores into weights.
  __device__ __forceinline__ void absorb(u32 kept, float scale) {
    Quad scores[Rows];
    float top = top_;
#pragma unroll
    for (int turn = 0; turn < Rows; ++turn) {
      scores[turn] = read_quad(kBoard + seat_.owned(seat_.quad(turn)));
      const u32 bits = kept >> seat_.quad(turn);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        float& score = scores[turn].at[i];
        score = has_bit(bits, i) ? score * scale : -infinity();
        top = fmaxf(top, score);
      }
    }
    top = OwnSeat::reduce(top, [](float a, float b) { return fmaxf(a, b); });
    const float shift = top == -infinity() ? 0 : top;
    const float correction = exponential(top_ - shift);
    float total = 0;
#pragma unroll
    for (int turn = 0; turn < Rows; ++turn) {
#pragma unroll
      for (float& score : scores[turn].at) total += score = exponential(score - shift);
      write_quad(kBoard + seat_.owned(seat_.quad(turn)), scores[turn]);
    }
    top_ = top;
    total_ = (total_ * correction) + total;
    seat_.scale(sums_, correction);
  }

  __device__ __forceinline__ void finish(int split, int first_column) {
    const AttentionParams& call = p_.call;
    const float total = OwnSeat::reduce(total_, [](float a, float b) { return a + b; });
    RowResult result{total == 0 ? 0 : fast_reciprocal(total), top_ + logf(total), top_};
    const int query = query_of(seat_.row());
    const int head = head_of(seat_.row());
    if (!tile_.sequence.is_stray(call.sequences)) {
      if (call.sinks.data != nullptr && call.splits == 1) {
        result.add_sink(load_float(call.sinks, call.sinks.offset(0, head)));
      }
      result.factor *= descale_of(call.v_descale, tile_.sequence.index, kv_head_);
    }
    const int plane = (head * call.splits) + split;
    seat_.store(sums_, Row::of(call.out, call.value_size, query >= 0, offset_in(call.out, plane, query)), first_column,
                result.factor);
    if (query < 0 || first_column != 0 || seat_.first_owned() != 0) return;
    const auto store = [&](const Grid& grid, float value) {
      if (grid.data != nullptr) static_cast<float*>(grid.data)[offset_in(grid, plane, query)] = value;
    };
    store(call.lse, result.lse);
    store(call.max_scores, result.max_score);
  }

  const Params& p_;
  OuterTile tile_;
  int first_head_;
  int kv_head_;
  OwnSeat seat_;
  OwnSeat::Sums sums_[2]{};
  float top_ = -infinity();
  float total_ = 0;  ///< This thread's share.
};

}  // namespace warpfit::kernels::simt
