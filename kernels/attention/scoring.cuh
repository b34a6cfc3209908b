#pragma once

#include "kernels/attention/dropout.hpp"
#include "kernels/attention/sequence.cuh"
#include "kernels/parts/elements.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/grid.cuh"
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
  /// A whole warp calls it. It has no branch, since it is repeated for every pair.
  __device__ __forceinline__ void train(float dot, int outer, int inner, float gradient) const {
    const auto [query, key] = pair_of(outer, inner);
    const bool counts = gradient != 0;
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
      add_atomically_if(counts, static_cast<float*>(sums.data) + offset_in(sums, query, key), gradient);
    }
  }

  /// Which pairs exist and pass every mask, in lines that are 8 apart and so share the terms of their inner indices. It
  /// needs no score, so it can run while the tensor cores do.
  template <int N, int Lines>
  __device__ __forceinline__ void kept(int outer, int first, LineBits<N> (&bits)[Lines]) const {
    const auto strike = [&](LineBits<N>(&lines)[Lines], const auto& keeps) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
#pragma unroll
        for (int line = 0; line < Lines; ++line) {
          lines[line].clear_unless(keeps(pair_of(outer + (8 * line), first + line_offset(j))), j);
        }
      }
    };
#pragma unroll
    for (int line = 0; line < Lines; ++line) bits[line] = in_band<N>(outer + (8 * line), first);
    if constexpr (V.mask_bits) read_bits(outer, first, bits);
    if constexpr (V.mask_mod) {
      const auto& a = arguments<MaskMod>(p_.mask_words);
      strike(bits, [&](QueryAndKey pair) {
        return MaskMod::value(a, mask_head_, MaskMod::per_query(a, mask_head_, pair.query),
                              MaskMod::per_key(a, mask_head_, pair.key), 0);
      });
    }
    if constexpr (V.blocks) {
#pragma unroll
      for (int line = 0; line < Lines; ++line) overrule(bits[line], outer + (8 * line), first);
    }
    if constexpr (V.boolean_mask) {
      strike(bits, [&](QueryAndKey pair) {
        return static_cast<const u8*>(p_.mask.data)[offset_in(p_.mask, pair.query, pair.key)] != 0;
      });
    }
  }

  template <int N>
  [[nodiscard]] __device__ __forceinline__ LineBits<N> kept(int outer, int first) const {
    LineBits<N> bits[1];
    kept(outer, first, bits);
    return bits[0];
  }

  /// `kept` for a whole warp, which holds 16 rows from `first_outer` on, in a tile that its own walk calls masked. A
  /// mask's bits are then sure to be there, and the band is skipped where it cuts none of those rows.
  template <int N>
  __device__ __forceinline__ void kept_by_warp(int first_outer, int first_inner, LineBits<N> (&bits)[2]) const {
    const int outer = first_outer + (lane_index() / 4);
    const int first = first_inner + (2 * (lane_index() % 4));
    if constexpr (V.mask_bits) {
      const int outers = T.keys_outside ? sequence_.keys.count : sequence_.queries.count;
      const int inners = T.keys_outside ? sequence_.queries.count : sequence_.keys.count;
      const int distance = first_inner - first_outer;
      bits[0] = bits[1] = LineBits<N>::between(0, 4 * N);
      if (first_outer + 16 > outers || first_inner + (4 * N) > inners || distance - 15 < band_begin() ||
          distance + (4 * N) > band_end()) {
        bits[0] = in_band<N>(outer, first);
        bits[1] = in_band<N>(outer + 8, first);
      }
      read_words(outer, first, true, true, bits);
    } else {
      kept(outer, first, bits);
    }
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
    return *reinterpret_cast<const Function::Arguments*>(words);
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

  template <int N>
  [[nodiscard]] __device__ __forceinline__ LineBits<N> in_band(int outer, int first) const {
    const int outers = T.keys_outside ? sequence_.keys.count : sequence_.queries.count;
    const int inners = T.keys_outside ? sequence_.queries.count : sequence_.keys.count;
    const int room = outer < outers ? max(0, min(inners - first, 4 * N)) : 0;
    // Clamping before each sum keeps it within 32 bits.
    const auto offset_of = [&](int distance) {
      return min(max(distance, first - outer), first - outer + room) + (outer - first);
    };
    return LineBits<N>::between(offset_of(band_begin()), offset_of(band_end()));
  }

  /// The band keeps a pair if inner - outer lies from here up to `band_end`. Sequences have at most 2^30 rows.
  [[nodiscard]] __device__ __forceinline__ int band_begin() const {
    return band_shift() + 1 - reach(T.keys_outside ? p_.sequences.right : p_.sequences.left);
  }
  [[nodiscard]] __device__ __forceinline__ int band_end() const {
    return band_shift() + reach(T.keys_outside ? p_.sequences.left : p_.sequences.right);
  }
  [[nodiscard]] __device__ __forceinline__ int band_shift() const {
    return T.keys_outside ? -sequence_.shift(p_.sequences) : sequence_.shift(p_.sequences);
  }
  __device__ __forceinline__ static int reach(i64 side) { return static_cast<int>(min(side + 1, i64{1} << 30)); }

  /// The tile need not be masked, nor even visited, for this head: a kernel may have another reason to ask.
  template <int N, int Lines>
  __device__ __forceinline__ void read_bits(u32 outer, u32 first, LineBits<N> (&bits)[Lines]) const {
    const Span outers = T.keys_outside ? sequence_.keys : sequence_.queries;
    const u32 inners = T.keys_outside ? sequence_.queries.count : sequence_.keys.count;
    if (outer >= static_cast<u32>(outers.count) || first >= inners) return;  // The band has hidden all.
    const SequenceParams& all = p_.sequences;
    const bool packed = V.ragged && (T.keys_outside ? all.kv_offsets : all.q_offsets).data != nullptr;
    const int map_line = (outer / T.outer()) + (packed ? (outers.first / T.outer()) + sequence_.index + 1 : 0);
    const u32 tile = first / T.inner();
    const TileBits fates = p_.map.words[(sequence_.index * p_.map.sequence_stride) + (head_ * p_.map.head_stride) +
                                        (i64{map_line} * p_.map.line_words) + (tile / 32)];
    const bool visited = ((fates.visited >> (tile % 32)) & 1) != 0;
    read_words(outer, first, visited, visited && ((fates.masked >> (tile % 32)) & 1) != 0, bits);
  }

  template <int N, int Lines>
  __device__ __forceinline__ void read_words(u32 outer, u32 first, bool visited, bool written,
                                             LineBits<N> (&bits)[Lines]) const {
    constexpr int kWords = LineBits<N>::kWords;
    constexpr u32 kChunk = PairBits::kChunk;
    const Span outers = T.keys_outside ? sequence_.keys : sequence_.queries;
    const u32 inners = T.keys_outside ? sequence_.queries.count : sequence_.keys.count;
    constexpr bool kStraddles = kChunk % T.inner() != 0 && (T.inner() % kChunk != 0 || N % 32 != 0);
    const u32* const words =
        p_.pair_bits.at(sequence_.index, head_, first / kChunk, outers.first + outer) + (first % 8 / 2);
    const u32 skipped = 2 * (first % kChunk / 8);
#pragma unroll
    for (int line = 0; line < Lines; ++line) {
      const auto chunk = [&](int later) {
        const u32 start = later == 0 ? first : ((first / kChunk) + later) * kChunk;
        const bool exists = outer + (8 * line) < static_cast<u32>(outers.count) &&
                            (later == 0 || start < min(inners, first + line_offset(N - 1) + 1));
        return written && exists ? words[(later * p_.pair_bits.chunk_stride) + (32 * line)] : visited ? ~0U : 0;
      };
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        bits[line].words[word] &= __funnelshift_r(chunk(word), kStraddles ? chunk(word + 1) : 0, skipped);
      }
    }
  }

  /// Sets the bits of the table's full blocks, as far as the band goes, and clears those of its empty ones.
  template <int N>
  __device__ __forceinline__ void overrule(LineBits<N>& bits, int outer, int first) const {
    const BlockTable& table = p_.blocks;
    const u32 outer_size = T.keys_outside ? table.keys : table.queries;
    const u32 inner_size = T.keys_outside ? table.queries : table.keys;
    const int outers = T.keys_outside ? sequence_.keys.count : sequence_.queries.count;
    const int inners = T.keys_outside ? sequence_.queries.count : sequence_.keys.count;
    const int room = outer < outers ? min(inners - first, line_offset(N - 1) + 1) : 0;
    const LineBits<N> band = in_band<N>(outer, first);
    const int outer_block = outer / outer_size;
#pragma unroll 1
    for (int block = first / inner_size, begin = 0; begin < room; ++block) {
      const int end = static_cast<int>(min(((block + 1) * inner_size) - first, static_cast<u32>(room)));
      const auto [row, column] = pair_of(outer_block, block);
      const Coverage coverage =
          static_cast<const Coverage*>(table.coverage.data)[table.coverage.offset(sequence_.index, head_, row, column)];
      if (coverage != Coverage::partial) {
        const LineBits<N> inside = LineBits<N>::between(begin, end);
#pragma unroll
        for (int word = 0; word < LineBits<N>::kWords; ++word) {
          const u32 given = coverage == Coverage::full ? band.words[word] : 0;
          bits.words[word] = (bits.words[word] & ~inside.words[word]) | (given & inside.words[word]);
        }
      }
      begin = end;
    }
  }

  const AttentionParams& p_;
  Sequence sequence_;
  int head_;
  float scale_;
  float slope_ = 0;
  ScoreMod::PerHead score_head_{};
  MaskMod::PerHead mask_head_{};
};

__device__ __forceinline__ DropoutPattern dropout_pattern(const DropoutParams& p) {
  const bool moves = p.state.data != nullptr;
  return {p.probability, p.seed + (moves ? p.state.at(0) : 0), p.offset + (moves ? p.state.at(1) : 0)};
}

}  // namespace warpfit::kernels
