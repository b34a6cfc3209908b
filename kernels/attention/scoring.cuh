#pragma once

#include "kernels/attention/dropout.hpp"
#include "kernels/attention/sequence.cuh"
#include "kernels/parts/elements.cuh"
#include "kernels/ptx/math.cuh"

// All that happens between a dot product and the softmax, for every tensor-core kernel.
//
// A thread holds a tile in lines. A line has one outer index (a query, or a key if the tile is transposed) and N inner
// ones: element j is at `first + line_offset(j)`. Every generation of tensor cores lays its sums out so.
namespace warpfit::kernels {

constexpr int line_offset(int j) { return (8 * (j / 2)) + (j % 2); }

/// A bit for each element of a line.
template <int N>
struct LineBits {
  static constexpr int kWords = ceil_div(N, 32);
  u32 words[kWords];

  [[nodiscard]] __device__ __forceinline__ bool has(int j) const { return (words[j / 32] & (1U << (j % 32))) != 0; }
  __device__ __forceinline__ void clear_unless(bool keep, int j) {
    if (!keep) words[j / 32] &= ~(1U << (j % 32));
  }

  /// The elements whose offsets are in [`begin`, `end`), both between 0 and 4 N.
  __device__ __forceinline__ static LineBits between(int begin, int end) {
    const auto ones_below = [](int offset, int word) {
      const int count = (2 * (offset >> 3)) + min(offset & 7, 2);
      return __funnelshift_lc(~0U, 0, max(count - (32 * word), 0));
    };
    LineBits bits{};
#pragma unroll
    for (int word = 0; word < kWords; ++word) bits.words[word] = ones_below(end, word) & ~ones_below(begin, word);
    return bits;
  }
};

__device__ __forceinline__ float load_float(const Grid& grid, i64 offset) {
  if (grid.type == Type::fp32) return static_cast<const float*>(grid.data)[offset];
  const u16 bits = static_cast<const u16*>(grid.data)[offset];
  return grid.type == Type::fp16 ? widen<Type::fp16>(bits) : widen<Type::bf16>(bits);
}

__device__ __forceinline__ float descale_of(const Grid& descale, int batch, int kv_head) {
  return descale.data == nullptr ? 1 : load_float(descale, descale.offset(batch, kv_head));
}

/// Stands for a function that the call lacks. The others are written by src/expr/cuda.hpp.
struct NoFunction {
  struct PerHead {};
};

/// For one query head of one sequence that is not stray. Indices count from the start of the sequence, and may lie past
/// its end. Terms of one query or one key are left for the compiler to share, so callers unroll their loops.
template <Variant V, class ScoreMod, class MaskMod, Tiling T>
class Scoring {
 public:
  __device__ __forceinline__ Scoring(const AttentionParams& p, const Sequence& sequence, int head, float descale = 1)
      : p_(p), sequence_(sequence), head_(head), scale_(p.scale * descale) {
    if constexpr (V.softcap) scale_ *= fast_reciprocal(p.softcap);
    if constexpr (V.alibi) slope_ = load_float(p.alibi_slopes, p.alibi_slopes.offset(sequence.index, head));
    if constexpr (V.score_mod)
      score_head_ = ScoreMod::per_head(arguments<ScoreMod>(p.score_words), sequence.index, head);
    if constexpr (V.mask_mod) mask_head_ = MaskMod::per_head(arguments<MaskMod>(p.mask_words), sequence.index, head);
  }

  /// A pair's weight is 2 to the power of its `score` times this.
  [[nodiscard]] __device__ __forceinline__ float unit() const { return V.modifies() ? kLog2E : scale_ * kLog2E; }

  struct Scored {
    float score;
    float slope;  ///< By the scaled dot product, so gradients still lack `AttentionParams::scale`.
  };

  /// With no option that `modifies`, the dot product itself and 1.
  [[nodiscard]] __device__ __forceinline__ Scored score(float dot, int outer, int inner) const {
    const auto [query, key] = pair_of(outer, inner);
    Scored scored = before_function(dot, query, key);
    if constexpr (V.score_mod) {
      const auto& a = arguments<ScoreMod>(p_.score_words);
      const auto q = ScoreMod::per_query(a, score_head_, query);
      const auto k = ScoreMod::per_key(a, score_head_, key);
      scored = {ScoreMod::value(a, score_head_, q, k, scored.score),
                scored.slope * ScoreMod::slope(a, score_head_, q, k, scored.score)};
    }
    return scored;
  }

  /// Hands the gradient by a pair's `score` to the mask and the captured tensors. It must be 0 for a hidden pair.
  __device__ __forceinline__ void train(float dot, int outer, int inner, float gradient) const {
    const auto [query, key] = pair_of(outer, inner);
    if (gradient == 0) return;
    if constexpr (V.score_mod) {
      const auto& a = arguments<ScoreMod>(p_.score_words);
      const auto q = ScoreMod::per_query(a, score_head_, query);
      const auto k = ScoreMod::per_key(a, score_head_, key);
      const float given = before_function(dot, query, key).score;
      if constexpr (V.trains_captured) ScoreMod::add_gradients(a, score_head_, q, k, given, gradient);
      gradient *= ScoreMod::slope(a, score_head_, q, k, given);
    }
    if constexpr (V.trains_mask) {
      const Grid& sums = p_.backward.grad_mask;
      atomicAdd(static_cast<float*>(sums.data) + offset_in(sums, query, key), gradient);
    }
  }

  /// Which of a line's pairs exist and pass every mask. It needs no score, so it can run while the tensor cores do.
  template <int N>
  [[nodiscard]] __device__ __forceinline__ LineBits<N> kept(int outer, int first) const {
    const int outers = T.keys_outside ? sequence_.keys.count : sequence_.queries.count;
    const int inners = T.keys_outside ? sequence_.queries.count : sequence_.keys.count;
    const int room = outer < outers ? max(0, min(inners - first, 4 * N)) : 0;
    // Sequences have at most 2^30 rows here, so clamping before each sum keeps it within 32 bits.
    const auto reach = [](i64 side) { return static_cast<int>(min(side + 1, i64{1} << 30)); };
    const auto offset_of = [&](int distance) {
      return min(max(distance, first - outer), first - outer + room) + (outer - first);
    };
    const SequenceParams& all = p_.sequences;
    const int shift = T.keys_outside ? -sequence_.shift(all) : sequence_.shift(all);
    LineBits<N> bits = LineBits<N>::between(offset_of(shift + 1 - reach(T.keys_outside ? all.right : all.left)),
                                            offset_of(shift + reach(T.keys_outside ? all.left : all.right)));
    if constexpr (V.mapped()) {
      if (V.blocks && !is_inside_block()) return across_blocks(bits, outer, first);
      const Coverage coverage = V.blocks ? coverage_at(pair_of(outer, first)) : Coverage::partial;
#pragma unroll
      for (int j = 0; j < N; ++j) bits.clear_unless(passes(pair_of(outer, first + line_offset(j)), coverage), j);
    }
    return bits;
  }

  /// Which pairs of two lines dropout keeps. With `Apart`, the second line is 8 after the first, whose bit 3 is clear,
  /// and they share their draws; without it, only the first is set. Bit 3 of `first` is clear.
  template <int N, bool Apart = true>
  __device__ __forceinline__ void undropped(const DropoutPattern& pattern, int outer, int first,
                                            LineBits<N> (&bits)[2]) const {
    static_assert(N % 4 == 0);
#pragma unroll
    for (int word = 0; word < LineBits<N>::kWords; ++word) {
      bits[0].words[word] = bits[1].words[word] = 0;
#pragma unroll 2
      for (int i = 0; i < min(N - (32 * word), 32) / 2; ++i) {
        const int bit = (4 * (i / 2)) + (i % 2);
        const auto [query, key] = pair_of(outer, first + (128 * word) + (16 * (i / 2)) + (i % 2));
        const PhiloxWords draw = pattern.draw(sequence_.index, head_, query, key);
        const auto both = [&](bool later_outer) {
          const auto keeps = [&](bool later) {
            return T.keys_outside ? pattern.keeps(draw, later, later_outer) : pattern.keeps(draw, later_outer, later);
          };
          return ((keeps(false) ? 1U : 0U) | (keeps(true) ? 4U : 0U)) << bit;
        };
        bits[0].words[word] |= both(!Apart && (outer & 8) != 0);
        if constexpr (Apart) bits[1].words[word] |= both(true);
      }
    }
  }

 private:
  struct QueryAndKey {
    int query;
    int key;
  };

  __device__ __forceinline__ static QueryAndKey pair_of(int outer, int inner) {
    __builtin_assume(outer >= 0 && inner >= 0);
    return T.keys_outside ? QueryAndKey{inner, outer} : QueryAndKey{outer, inner};
  }

  template <class Function>
  __device__ __forceinline__ static const auto& arguments(const i64* words) {
    return *reinterpret_cast<const typename Function::Arguments*>(words);
  }

  [[nodiscard]] __device__ __forceinline__ i64 offset_in(const Grid& grid, int query, int key) const {
    return grid.offset(sequence_.index, head_, min(query, sequence_.queries.count - 1),
                       min(key, sequence_.keys.count - 1));
  }

  [[nodiscard]] __device__ __forceinline__ Scored before_function(float dot, int query, int key) const {
    Scored scored{V.modifies() ? dot * scale_ : dot, 1};
    if constexpr (V.softcap) {
      const float capped = fast_tanh<V.coarse>(scored.score);
      scored = {capped * p_.softcap, 1 - (capped * capped)};
    }
    if constexpr (V.alibi)
      scored.score -= slope_ * fabsf(static_cast<float>(query + sequence_.shift(p_.sequences) - key));
    if constexpr (V.additive_mask) {
      constexpr Type kType = V.mask_type;
      const u8* address = static_cast<const u8*>(p_.mask.data) + (offset_in(p_.mask, query, key) * kBytes<kType>);
      scored.score += to_float<kType>(load_bits<kType>(address));
    }
    return scored;
  }

  [[nodiscard]] __device__ __forceinline__ bool is_inside_block() const {
    return p_.blocks.queries % T.queries == 0 && p_.blocks.keys % T.keys == 0;
  }

  [[nodiscard]] __device__ __forceinline__ Coverage coverage_at(QueryAndKey pair) const {
    const BlockTable& table = p_.blocks;
    const u32 row = min(pair.query, sequence_.queries.count - 1);
    const u32 column = min(pair.key, sequence_.keys.count - 1);
    return static_cast<const Coverage*>(table.coverage.data)[table.coverage.offset(
        sequence_.index, head_, row / static_cast<u32>(table.queries), column / static_cast<u32>(table.keys))];
  }

  [[nodiscard]] __device__ __forceinline__ bool passes(QueryAndKey pair, Coverage coverage) const {
    bool keep = true;
    if constexpr (V.mask_mod) {
      const auto& a = arguments<MaskMod>(p_.mask_words);
      keep = MaskMod::value(a, mask_head_, MaskMod::per_query(a, mask_head_, pair.query),
                            MaskMod::per_key(a, mask_head_, pair.key), 0);
    }
    if constexpr (V.blocks) keep = coverage == Coverage::partial ? keep : coverage == Coverage::full;
    if constexpr (V.boolean_mask) {
      keep &= static_cast<const u8*>(p_.mask.data)[offset_in(p_.mask, pair.query, pair.key)] != 0;
    }
    return keep;
  }

  /// The slow way, for a tile that spans several blocks of the table.
  template <int N>
  [[nodiscard]] __device__ __forceinline__ LineBits<N> across_blocks(LineBits<N> bits, int outer, int first) const {
#pragma unroll
    for (int word = 0; word < LineBits<N>::kWords; ++word) {
#pragma unroll 1
      for (int bit = 0; bit < min(N - (32 * word), 32); ++bit) {
        const QueryAndKey pair = pair_of(outer, first + line_offset((32 * word) + bit));
        if (!passes(pair, coverage_at(pair))) bits.words[word] &= ~(1U << bit);
      }
    }
    return bits;
  }

  const AttentionParams& p_;
  Sequence sequence_;
  int head_;
  float scale_;
  float slope_ = 0;
  typename ScoreMod::PerHead score_head_{};
  typename MaskMod::PerHead mask_head_{};
};

__device__ __forceinline__ DropoutPattern dropout_pattern(const DropoutParams& p) {
  const bool moves = p.state.data != nullptr;
  return {p.probability, p.seed + (moves ? p.state.at(0) : 0), p.offset + (moves ? p.state.at(1) : 0)};
}

}  // namespace warpfit::kernels
