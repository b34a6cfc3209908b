#pragma once

#include "kernels/attention/scoring.cuh"
#include "kernels/attention/simt/exact_sums.cuh"

// What `Scoring` is to the tensor-core kernels, with the options read at run time.
namespace warpfit::kernels::simt {

/// Only a program that trains needs `writer` and `gradient`.
inline __device__ __noinline__ FunctionOutputs run(const Params& p, const Instruction* program, FunctionInputs in,
                                                   SumWriter* writer = nullptr, float gradient = 0) {
  return interpret(program, in, [&](i64 index, float slope) { writer->add(p, index, gradient * slope); });
}

/// The inner tiles that the band leaves to `rows` outer rows.
struct TileRange {
  int begin;
  int end;

  __device__ __forceinline__ static TileRange of(const SequenceParams& p, const Sequence& sequence, bool keys_outside,
                                                 int first, int rows) {
    const Sequence::Band band = sequence.band(p, keys_outside);
    const int inners = keys_outside ? sequence.queries.count : sequence.keys.count;
    const int begin = clamped(first + band.lowest, 0, inners);
    const int end = clamped(first + band.highest + rows, 0, inners);
    if (rows <= 0 || end <= begin) return {};
    return {begin / kEdge, ceil_div(end, kEdge)};
  }
};

/// The pairs of one outer row, which exists unless it is negative.
struct Pairs {
  const Params& p;
  const Sequence& sequence;
  int head;
  int outer;
  bool keys_outside;

  [[nodiscard]] __device__ __forceinline__ FunctionInputs at(int inner) const {
    return {0, sequence.index, head, keys_outside ? inner : outer, keys_outside ? outer : inner};
  }

  [[nodiscard]] __device__ __forceinline__ bool is_mapped() const {
    return p.boolean_mask || p.mask_mod != nullptr || p.call.blocks.coverage.data != nullptr;
  }

  [[nodiscard]] __device__ __forceinline__ bool modifies() const {
    const AttentionParams& call = p.call;
    return call.softcap > 0 || call.alibi_slopes.data != nullptr || adds_mask() || p.score_mod != nullptr;
  }

  /// A bit for each of `count` pairs from `first` on, which is set if the pair exists and passes every mask.
  [[nodiscard]] __device__ __forceinline__ u32 kept(int first, int count) const {
    if (outer < 0) return 0;
    const Sequence::Band band = sequence.band(p.call.sequences, keys_outside);
    const int room = clamped((keys_outside ? sequence.queries.count : sequence.keys.count) - first, 0, count);
    const u32 bits = ones_below(clamped(band.highest + 1 + (outer - first), 0, room)) &
                     ~ones_below(clamped(band.lowest + (outer - first), 0, room));
    return is_mapped() ? passed(bits, first) : bits;
  }

  struct Scored {
    float score;
    float biased;     ///< What the score function was given.
    float by_biased;  ///< The score's slope.
    float cap_slope;
  };

  [[nodiscard]] __device__ __forceinline__ Scored score(float scaled, FunctionInputs pair) const {
    const AttentionParams& call = p.call;
    float cap_slope = 1;
    if (call.softcap > 0) {
      const float capped = tanhf(__fdividef(scaled, call.softcap));
      scaled = capped * call.softcap;
      cap_slope = 1 - (capped * capped);
    }
    if (call.alibi_slopes.data != nullptr) {
      const i64 distance = i64{pair.query} + sequence.shift(call.sequences) - pair.key;
      scaled -= load_float(call.alibi_slopes, call.alibi_slopes.offset(pair.batch, head)) *
                fabsf(static_cast<float>(distance));
    }
    if (adds_mask()) scaled += load_float(call.mask, offset_in(call.mask, pair));
    if (p.score_mod == nullptr) return {scaled, scaled, 1, cap_slope};
    pair.score = scaled;
    const FunctionOutputs out = run(p, p.score_mod, pair);
    return {real_in(out.value), scaled, out.slope, cap_slope};
  }

  __device__ __forceinline__ static i64 offset_in(const Grid& grid, const FunctionInputs& pair) {
    return grid.offset(pair.batch, pair.head, pair.query, pair.key);
  }

 private:
  __device__ __forceinline__ static u32 ones_below(int count) { return __funnelshift_lc(~0U, 0, count); }

  [[nodiscard]] __device__ __forceinline__ bool adds_mask() const {
    return p.call.mask.data != nullptr && !p.boolean_mask;
  }

  /// Goes a block of the table at a time. Without a table, all is one partial block.
  [[nodiscard]] __device__ __forceinline__ u32 passed(u32 bits, int first) const {
    const BlockTable& table = p.call.blocks;
#pragma unroll 1
    for (u32 left = bits; left != 0;) {
      u32 block = left;
      Coverage coverage = Coverage::partial;
      if (table.coverage.data != nullptr) {
        const int bit = __ffs(static_cast<int>(left)) - 1;
        const FunctionInputs pair = at(first + bit);
        const int size = keys_outside ? table.queries : table.keys;
        block &= ones_below(bit + min(size - ((first + bit) % size), kWarp));
        coverage = static_cast<const Coverage*>(table.coverage.data)[table.coverage.offset(
            pair.batch, head, pair.query / table.queries, pair.key / table.keys)];
      }
      left &= ~block;
      if (coverage != Coverage::partial && coverage != Coverage::full) {
        bits &= ~block;
      } else {
        bits &= ~hidden(block, first, coverage == Coverage::partial ? p.mask_mod : nullptr);
      }
    }
    return bits;
  }

  [[nodiscard]] __device__ __forceinline__ u32 hidden(u32 asked, int first, const Instruction* function) const {
    u32 bits = 0;
#pragma unroll 1
    for (; asked != 0 && (p.boolean_mask || function != nullptr); asked &= asked - 1) {
      const int bit = __ffs(static_cast<int>(asked)) - 1;
      const FunctionInputs pair = at(first + bit);
      bool keep = !p.boolean_mask || static_cast<const u8*>(p.call.mask.data)[offset_in(p.call.mask, pair)] != 0;
      if (keep && function != nullptr) keep = run(p, function, pair).value != 0;
      bits |= keep ? 0 : 1U << bit;
    }
    return bits;
  }
};

__device__ __forceinline__ bool has_bit(u32 bits, int bit) { return ((bits >> bit) & 1) != 0; }

__device__ __forceinline__ float exponential(float x) { return fast_exp2(x * kLog2E); }

}  // namespace warpfit::kernels::simt
