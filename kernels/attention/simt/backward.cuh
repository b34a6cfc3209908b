#pragma once

#include "kernels/attention/simt/pairs.cuh"
#include "kernels/attention/simt/seat.cuh"

namespace warpfit::kernels::simt {

/// A block sums one part of the columns of one tile of grad_q, grad_k or grad_v. No block adds to another's sums, so
/// the order is fixed. Each recomputes the scores.
class Backward {
 public:
  __device__ __forceinline__ static void run(const Params& p) {
    const int part = static_cast<int>(blockIdx.x % p.parts);
    const int rest = static_cast<int>(blockIdx.x / p.parts);
    // Under a causal mask the first keys and the last queries take longest, so they start first.
    const int slot = p.keys_outside ? rest % p.slots : p.slots - 1 - (rest % p.slots);
    const OuterTile tile = OuterTile::at(p.call.sequences, slot, kEdge, p.keys_outside);
    if (tile.rows <= 0) return;
    Backward block(p, tile.first, part);
    SumWriter writer;
    const int outer_head = rest / p.slots;
    const int heads = p.keys_outside ? p.call.group : 1;
    const bool is_shared = p.keys_outside && p.shared_keys;
    const int end = is_shared ? p.call.sequences.count : tile.sequence.index + 1;
#pragma unroll 1
    for (int index = tile.sequence.index; index < end; ++index) {
      const Sequence sequence = Sequence::at(p.call.sequences, index, p.keys_outside);
#pragma unroll 1
      for (int head = 0; head < heads; ++head) block.walk(sequence, (outer_head * heads) + head, writer);
    }
    writer.flush(p);
    block.finish(tile, outer_head);
  }

 private:
  using OwnSeat = Seat<kManyRows>;

  __device__ __forceinline__ Backward(const Params& p, int first, int part)
      : p_(p),
        first_(first),
        of_values_(p.keys_outside && part >= p.key_parts),
        first_column_((of_values_ ? part - p.key_parts : part) * kBlockColumns) {}

  [[nodiscard]] __device__ __forceinline__ const Grid& result() const {
    const BackwardParams& backward = p_.call.backward;
    return of_values_ ? backward.grad_v : (p_.keys_outside ? backward.grad_k : backward.grad_q);
  }

  /// Of k or q, or if `second` of v or grad_out.
  [[nodiscard]] __device__ __forceinline__ Row row_of(const Pairs& pairs, bool of_keys, bool second, int first) const {
    const AttentionParams& call = p_.call;
    const Grid& grid = of_keys ? (second ? call.v : call.k) : (second ? call.backward.grad_out : call.q);
    const Span rows = of_keys ? pairs.sequence.keys : pairs.sequence.queries;
    return Row::of(grid, second ? call.value_size : call.head_size, known_row() < rows.count - first,
                   grid.offset(pairs.sequence.index, of_keys ? pairs.head / call.group : pairs.head,
                               i64{rows.first} + first + known_row()));
  }

  __device__ __forceinline__ void walk(const Sequence& sequence, int head, SumWriter& writer) {
    const AttentionParams& call = p_.call;
    const bool keys_outside = p_.keys_outside;
    const int rows = min(kEdge, (keys_outside ? sequence.keys.count : sequence.queries.count) - first_);
    const TileRange range = TileRange::of(call.sequences, sequence, keys_outside, first_, rows);
    const Pairs pairs{p_, sequence, head, seat_.row() < rows ? first_ + seat_.row() : -1, keys_outside};
    const i64 statistics = (head * call.backward.padded_rows) + sequence.padded_first(call.sequences);
#pragma unroll 1
    for (int tile = range.begin; tile < range.end; ++tile) {
      const int first = (tile * kEdge) + seat_.first_owned();
      const u32 kept = pairs.kept(first, OwnSeat::kOwned);
      if (pairs.is_mapped() && __syncthreads_or(static_cast<int>(kept)) == 0) continue;
      // The scores go to the board, and the gradients by the probabilities to the stage.
#pragma unroll 1
      for (int product = 0; product < (of_values_ ? 1 : 2); ++product) {
        const bool second = product == 1;
        seat_.multiply(row_of(pairs, keys_outside, second, first_), row_of(pairs, !keys_outside, second, tile * kEdge),
                       p_.packed, second ? kStage : kBoard);
      }
      if (pairs.modifies() || call.dropout.probability > 0) {
        weigh_each(pairs, statistics, first, kept, writer);
      } else {
        weigh_plain(statistics + (keys_outside ? first : pairs.outer), kept);
      }
      if (result().data == nullptr) continue;
      seat_.accumulate(sums_, row_of(pairs, !keys_outside, of_values_, tile * kEdge), first_column_, p_.packed);
    }
  }

  /// Turns the board's scores into probabilities, for grad_v, or else into the gradients by the scores.
  __device__ __forceinline__ void weigh_plain(i64 statistics, u32 kept) const {
    const BackwardParams& backward = p_.call.backward;
#pragma unroll 2
    for (int turn = 0; turn < kManyRows; ++turn) {
      const int quad = seat_.quad(turn);
      const u32 bits = (kept >> quad) % (1U << kQuad);
      const auto statistic = [&](const float* all) -> Quad {
        if (bits == 0) return {};
        if (p_.keys_outside) return decode(Type::fp32, fetch_packed<4>(all + statistics + quad));
        const float own = all[statistics];
        return {{own, own, own, own}};
      };
      const Quad shifts = statistic(backward.shifts);
      const Quad means = statistic(backward.means);
      const Quad pulls = read_quad(kStage + seat_.owned(quad));
      Quad numbers = read_quad(kBoard + seat_.owned(quad));
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const float probability = exponential(__fmul_rn(numbers.at[i], p_.call.scale) - shifts.at[i]);
        numbers.at[i] = has_bit(bits, i) ? probability * (of_values_ ? 1 : pulls.at[i] - means.at[i]) : 0;
      }
      write_quad(kBoard + seat_.owned(quad), numbers);
    }
  }

  /// The same with any options, a pair at a time.
  __device__ __forceinline__ void weigh_each(const Pairs& pairs, i64 statistics, int first, u32 kept,
                                             SumWriter& writer) const {
    const AttentionParams& call = p_.call;
    const DropoutPattern pattern = dropout_pattern(call.dropout);
#pragma unroll 1
    for (int turn = 0; turn < OwnSeat::kOwned; ++turn) {
      const int i = seat_.element(turn);
      float& number = shared[kBoard + seat_.owned(i)];
      const float dot = number;
      number = 0;
      if (!has_bit(kept, i)) continue;
      FunctionInputs pair = pairs.at(first + i);
      const float shift = call.backward.shifts[statistics + pair.query];
      const float mean = call.backward.means[statistics + pair.query];
      const Pairs::Scored scored = pairs.score(dot * call.scale, pair);
      const float probability = exponential(scored.score - shift);
      const float factor =
          call.dropout.probability > 0 ? pattern.factor(pair.batch, pair.head, pair.query, pair.key) : 1;
      if (of_values_) {
        number = probability * factor;
        continue;
      }
      const float gradient = probability * ((factor * shared[kStage + seat_.owned(i)]) - mean);
      // The function's slope may be NaN where it hides the pair.
      if (gradient == 0) continue;
      number = gradient * scored.by_biased * scored.cap_slope;
      pair.score = scored.biased;
      if (p_.training != Training::none && first_column_ == 0) train(pair, gradient, scored.by_biased, writer);
    }
  }

  __device__ __forceinline__ void train(const FunctionInputs& pair, float gradient, float slope,
                                        SumWriter& writer) const {
    if (p_.trainer != nullptr) simt::run(p_, p_.trainer, pair, &writer, gradient);
    const Grid& grid = p_.call.backward.grad_mask;
    if (p_.sums_mask) {
      writer.add(p_, Pairs::offset_in(grid, pair), gradient * slope);
    } else if (grid.data != nullptr) {
      store_floats(row_at(grid, Pairs::offset_in(grid, pair)), {0, 0, 1}, {{gradient * slope}});
    }
  }

  __device__ __forceinline__ void finish(const OuterTile& tile, int head) {
    const Grid& grid = result();
    const Sequence& sequence = tile.sequence;
    const i64 row = i64{p_.keys_outside ? sequence.keys.first : sequence.queries.first} + first_ + seat_.row();
    const Row to = Row::of(grid, of_values_ ? p_.call.value_size : p_.call.head_size,
                           grid.data != nullptr && seat_.row() < tile.rows, grid.offset(sequence.index, head, row));
    seat_.store(sums_, to, first_column_, of_values_ ? 1 : p_.call.scale);
  }

  const Params& p_;
  int first_;  ///< The tile's first outer row.
  bool of_values_;
  int first_column_;
  OwnSeat seat_;
  OwnSeat::Sums sums_[2]{};
};

}  // namespace warpfit::kernels::simt
