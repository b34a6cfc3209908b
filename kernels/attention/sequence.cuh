#pragma once

#include "kernels/attention/params.hpp"

// Where a sequence lies. Offsets, lengths and page numbers come unchecked, and are clamped here.
namespace warpfit::kernels {

__device__ __forceinline__ int clamped(i64 value, int low, int high) {
  return static_cast<int>(min(max(value, i64{low}), i64{high}));
}

struct Span {
  int first;
  int count;

  [[nodiscard]] __device__ __forceinline__ int end() const { return first + count; }
};

/// Packed rows before the first sequence count as sequence -1, and those after the last as sequence `count`. Such a
/// stray sequence has rows on one side only, so kernels write zeros for it as for any that attends nothing.
struct Sequence {
  int index;
  Span queries;  ///< Rows of q.
  Span keys;     ///< Rows of k. With pages, `first` is 0.
  int key_room;  ///< The rows from `keys.first` on whose gradients are this sequence's to write.

  /// Without `Ragged`, the call must have no offsets, lengths or pages.
  template <bool Ragged = true>
  __device__ __forceinline__ static Sequence at(const SequenceParams& p, int index, bool keys_outside = false) {
    Sequence sequence{index, {0, p.q_rows}, {0, p.kv_rows}, p.kv_rows};
    if constexpr (Ragged) sequence.read_lengths(p, keys_outside);
    return sequence;
  }

  [[nodiscard]] __device__ __forceinline__ bool is_stray(const SequenceParams& p) const {
    return index < 0 || index >= p.count;
  }

  /// Query i stands at key i + `shift`.
  [[nodiscard]] __device__ __forceinline__ int shift(const SequenceParams& p) const {
    return p.top_left ? 0 : keys.count - queries.count;
  }

  /// The band keeps a pair if `lowest` <= inner - outer <= `highest`.
  struct Band {
    i64 lowest;
    i64 highest;
  };
  [[nodiscard]] __device__ __forceinline__ Band band(const SequenceParams& p, bool keys_outside) const {
    const Band by_query{shift(p) - p.left, shift(p) + p.right};
    return keys_outside ? Band{-by_query.highest, -by_query.lowest} : by_query;
  }

  [[nodiscard]] __device__ __forceinline__ int page_of(const SequenceParams& p, int key) const {
    return page_at(p, key / p.page_size);
  }
  [[nodiscard]] __device__ __forceinline__ int page_at(const SequenceParams& p, int place) const {
    return clamped(p.page_table.at(index, place), 0, p.pages - 1);
  }

  /// Its first row in the arrays of `BackwardParams`.
  [[nodiscard]] __device__ __forceinline__ i64 padded_first(const SequenceParams& p) const {
    if (p.q_offsets.data != nullptr) return (i64{queries.first / kRowAtom} + index + 1) * kRowAtom;
    return i64{index} * ceil_div(p.q_rows, kRowAtom) * kRowAtom;
  }

 private:
  __device__ __forceinline__ Span packed(const Indices& offsets, int count, int rows) const {
    const int first = index < 0 ? 0 : clamped(offsets.at(index), 0, rows);
    return {first, (index >= count ? rows : clamped(offsets.at(index + 1), first, rows)) - first};
  }

  __device__ __forceinline__ void read_lengths(const SequenceParams& p, bool keys_outside) {
    constexpr int kAnyRows = 0x7fffffff;
    const bool paged = p.page_table.data != nullptr;
    if (p.q_offsets.data != nullptr) queries = packed(p.q_offsets, p.count, p.q_rows);
    if (p.kv_offsets.data != nullptr) keys = packed(p.kv_offsets, p.count, paged ? kAnyRows : p.kv_rows);
    if (paged) keys = {0, min(keys.count, p.kv_rows)};
    key_room = keys.count;
    if (is_stray(p)) {
      keys.count = 0;
      if (keys_outside) queries.count = 0;
    } else if (p.kv_lengths.data != nullptr) {
      keys.count = clamped(p.kv_lengths.at(index), 0, keys.count);
    }
  }
};

/// One head's outer tiles are numbered by slot; `slots_of` on the host counts them. Packed sequences leave some slots
/// without a tile.
struct OuterTile {
  Sequence sequence;
  int first;  ///< Counted from the start of the sequence.
  int rows;   ///< That are to be written: of the sequence's queries, or of its `key_room`. Not above 0 in a spare slot.
  int line;   ///< In the `TileMap`.

  template <bool Ragged = true>
  __device__ __forceinline__ static OuterTile at(const SequenceParams& p, int slot, int size, bool keys_outside) {
    const Indices& offsets = keys_outside ? p.kv_offsets : p.q_offsets;
    const int all_rows = keys_outside ? p.kv_rows : p.q_rows;
    int index = -1;
    int tile = slot;
    const bool packed = Ragged && offsets.data != nullptr;
    if (packed) {
      // Sequence b starts at slot offsets[b] / size + b + 1, which leaves room for its last, partial tile.
      for (int last = p.count; index < last;) {
        const int middle = last - ((last - index - 1) / 2);
        const int start = (clamped(offsets.at(middle), 0, all_rows) / size) + middle + 1;
        if (start <= slot) {
          index = middle;
          tile = slot - start;
        } else {
          last = middle - 1;
        }
      }
    } else {
      const int tiles = ceil_div(all_rows, size);
      index = slot / tiles;
      tile = slot - (index * tiles);
    }
    OuterTile found = of<Ragged>(p, index, tile, size, keys_outside);
    if (packed) found.line = slot;
    return found;
  }

  /// A sequence's `tile`-th, if the outer side is not packed.
  template <bool Ragged = true>
  __device__ __forceinline__ static OuterTile of(const SequenceParams& p, int index, int tile, int size,
                                                 bool keys_outside) {
    const Sequence sequence = Sequence::at<Ragged>(p, index, keys_outside);
    const int first = tile * size;
    const int count = keys_outside ? sequence.key_room : sequence.queries.count;
    return {sequence, first, min(size, count - first), tile};
  }
};

}  // namespace warpfit::kernels
