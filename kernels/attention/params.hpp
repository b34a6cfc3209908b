#pragma once

#include "kernels/parts/types.hpp"

// What the host tells every attention kernel.
namespace warpfit::kernels {

/// A tensor with the axes (batch, head, row, column); null if absent. An axis of size 1 has stride 0.
struct Grid {
  void* data;
  i64 strides[4];  ///< In elements.
  Type type;       ///< Of a grid of floats.

  [[nodiscard]] constexpr i64 offset(i64 batch, i64 head, i64 row = 0, i64 column = 0) const {
    return (batch * strides[0]) + (head * strides[1]) + (row * strides[2]) + (column * strides[3]);
  }
};

/// A vector or matrix of int32 or int64; null if absent.
struct Indices {
  const void* data;
  i64 strides[2];
  bool wide;

  [[nodiscard]] constexpr i64 at(i64 row, i64 column = 0) const {
    const i64 offset = (row * strides[0]) + (column * strides[1]);
    return wide ? static_cast<const i64*>(data)[offset] : static_cast<const int*>(data)[offset];
  }
};

struct SequenceParams {
  Indices q_offsets;
  Indices kv_offsets;
  Indices kv_lengths;
  Indices page_table;
  int count;
  int q_rows;
  int kv_rows;  ///< The most keys that a sequence can have.
  int page_size;
  int pages;
  bool top_left;
  i64 left;  ///< The sides of the band. An open one is wider than any sequence.
  i64 right;
};

struct DropoutParams {
  float probability;
  u64 seed;
  u64 offset;
  Indices state;
};

/// In the order of `warpfit::Coverage`.
enum class Coverage : u8 { empty, partial, full };

/// `AttentionOptions::blocks`: a byte of `Coverage` for each block of pairs.
struct BlockTable {
  Grid coverage;
  int queries;
  int keys;
};

/// A kernel holds one tile of its outer side, and walks the tiles of its inner side.
struct Tiling {
  int queries = 0;
  int keys = 0;
  bool keys_outside = false;

  [[nodiscard]] constexpr int outer() const { return keys_outside ? keys : queries; }
  [[nodiscard]] constexpr int inner() const { return keys_outside ? queries : keys; }
  bool operator==(const Tiling&) const = default;
};

/// Bit i is about inner tile 32 w + i, for word w of a line.
struct alignas(8) TileBits {
  u32 visited;  ///< Some pair may be kept.
  u32 masked;   ///< Some pair may be hidden, or lies past an end.
};

/// A line of `TileBits` for each outer tile, at `OuterTile::line`. Tiles start at multiples of their size.
struct TileMap {
  TileBits* words;
  i64 sequence_stride;  ///< In words. 0 if the mask is the same for all, and if the outer side is packed.
  i64 head_stride;      ///< By query head.
  int line_words;
};

/// With `Variant::mask_bits`: whether each pair of a masked tile passes the mask, the block table and `mask_mod`. The
/// axes are (head, sequence, chunk of the inner side, row of the outer side, word). Bit j of word w is about the
/// chunk's index 8 (j / 2) + 2 w + j % 2, which is how tensor cores deal a line out to four threads.
struct PairBits {
  static constexpr int kChunk = 128;

  u32* words;
  i64 sequence_stride;  ///< In words, and 0 as in `TileMap`.
  i64 head_stride;
  i64 chunk_stride;

  [[nodiscard]] constexpr u32* at(int sequence, int head, int chunk, int row) const {
    return words + (sequence * sequence_stride) + (head * head_stride) + (chunk * chunk_stride) + (i64{row} * 4);
  }
};

/// A sequence's first row in `BackwardParams` is a multiple of this, and so is every tile's first row and key.
inline constexpr int kRowAtom = 16;

/// Arrays of `[head][padded_rows]`, in which a sequence starts at `Sequence::padded_first`. A kernel may read 256
/// statistics from any row on, but what lies past a sequence's end is arbitrary.
struct BackwardParams {
  Grid grad_out;
  Grid grad_q;  ///< Each is null if it is not wanted.
  Grid grad_k;
  Grid grad_v;
  Grid grad_mask;  ///< FP32 sums, which start at zero.
  /// The LSE, or infinity for a query that keeps no key. It is in base 2 unless the `Variant` modifies scores.
  float* shifts;
  float* means;  ///< grad_out . out - grad_lse
  /// `sum_columns` unscaled sums a row, which start at zero. They lie in atoms of 16 rows and 8 columns, the atoms row
  /// by row, and an atom's values as a warp's tensor cores hold them: (r, c) at 16 (r % 8) + 4 (c / 2) + 2 (r / 8) + c
  /// % 2.
  float* grad_q_sums;
  i64 padded_rows;
  int sum_columns;  ///< The head size, rounded up to a multiple of 64.
};

inline constexpr int kFunctionWords = 96;

struct AttentionParams {
  Grid q;
  Grid k;  ///< With pages, its batch axis counts those.
  Grid v;
  Grid out;
  Grid lse;  ///< This and `max_scores` are FP32, with one column.
  Grid max_scores;
  SequenceParams sequences;
  int heads;
  int group;  ///< Query heads for each KV head.
  int head_size;
  int value_size;
  int splits;  ///< See `Recipe::partial`.

  float scale;
  float softcap;
  Grid alibi_slopes;
  Grid sinks;
  Grid mask;
  Grid q_descale;
  Grid k_descale;
  Grid v_descale;
  BlockTable blocks;
  DropoutParams dropout;

  BackwardParams backward;
  TileMap map;
  PairBits pair_bits;
  u32* ticket;  ///< A word of the workspace, for a kernel that hands out its work as it goes.
  i64 score_words[kFunctionWords];
  i64 mask_words[kFunctionWords];
};

/// The options that are compiled in.
struct Variant {
  bool ragged = false;  ///< With offsets, lengths or pages.
  bool softcap = false;
  bool coarse = false;  ///< The operands are bf16 or narrower, so the hardware's tanh is exact enough.
  bool alibi = false;
  bool boolean_mask = false;
  bool additive_mask = false;
  Type mask_type = Type::fp32;
  bool score_mod = false;
  bool mask_mod = false;
  bool blocks = false;
  bool mask_bits = false;  ///< Stands for `boolean_mask`, `mask_mod` and `blocks`, which the tile map's pass evaluates.
  bool unmapped = false;   ///< Every tile of the band counts as masked.
  bool dropout = false;
  bool trains_mask = false;
  bool trains_captured = false;

  [[nodiscard]] constexpr bool modifies() const { return softcap || alibi || additive_mask || score_mod; }
  [[nodiscard]] constexpr bool masks() const { return boolean_mask || mask_mod || blocks || mask_bits; }
  /// Then a `TileMap` is made before the kernel runs.
  [[nodiscard]] constexpr bool mapped() const { return masks() && !unmapped; }
};

}  // namespace warpfit::kernels
