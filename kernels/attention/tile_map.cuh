#pragma once

#include "kernels/attention/pair_bits.cuh"
#include "kernels/attention/survey.cuh"
#include "kernels/attention/tile_map_params.hpp"

// Fills a `TileMap`. Warp w of a block has inner tile w of a word, and its lane l has line l. A lane judges its tile by
// the band, the block table and the ranges of the mask function's terms. What that leaves open, the warp visits.
namespace warpfit::kernels {

/// Stands for the mask function of a call that has none. The others are written by src/expr/cuda.hpp.
struct KeepsAll {
  struct Arguments {};
  struct PerHead {};
  struct QueryRanges {};
  struct KeyRanges {};
  __device__ __forceinline__ static PerHead per_head(const Arguments& /*a*/, int /*batch*/, int /*head*/) { return {}; }
};

/// Of `V`, only `ragged`, `boolean_mask`, `mask_mod` and `blocks` matter, and `mask_bits`, which asks for `PairBits`.
template <Variant V, class Mask, bool Dependent>
class TileMapper {
 public:
  __device__ __forceinline__ static void run(const TileMapParams& p) {
    wait_for_previous_kernel<Dependent>();
    let_next_kernel_start<Dependent>();
    if (p.ticket != nullptr && (blockIdx.x | blockIdx.y | threadIdx.x) == 0) *p.ticket = 0;
    const Tiling& tiling = p.tiling;
    const int head = blockIdx.x / p.groups_per_head;
    const int group = blockIdx.x % p.groups_per_head;
    const int rows = tiling.keys_outside ? p.sequences.kv_rows : p.sequences.q_rows;
    const int slot = ((group / p.groups) * ceil_div(rows, tiling.outer())) + ((group % p.groups) * p.lines);
    const OuterTile tile = OuterTile::at<V.ragged>(p.sequences, slot, tiling.outer(), tiling.keys_outside);
    if (tile.rows > 0 && !tile.sequence.is_stray(p.sequences)) TileMapper(p, tile, head).fill_lines();
  }

 private:
  struct Ranges {
    Mask::QueryRanges queries[kWarp];
    Mask::KeyRanges keys[kWarp];
  };

  /// The block table's word on a tile: what becomes of the pairs that it decides, and whether it leaves any to `Mask`.
  struct Listed {
    Fates decided;
    bool asks;

    [[nodiscard]] __device__ __forceinline__ Fates given(Fates answers) const {
      return {decided.kept || (asks && answers.kept), decided.hidden || (asks && answers.hidden)};
    }
  };

  __device__ __forceinline__ TileMapper(const TileMapParams& p, const OuterTile& tile, int head)
      : p_(p),
        tile_(tile),
        head_(head),
        arguments_(*reinterpret_cast<const Mask::Arguments*>(p.mask_words)),
        per_head_(Mask::per_head(arguments_, tile.sequence.index, head)) {}

  /// Its count is not above 0 past the end.
  [[nodiscard]] __device__ __forceinline__ Span span_at(i64 first, bool of_keys) const {
    const int all = of_keys ? tile_.sequence.keys.count : tile_.sequence.queries.count;
    const int start = static_cast<int>(min(first, i64{all}));
    return {start, min(of_keys ? p_.tiling.keys : p_.tiling.queries, all - start)};
  }
  [[nodiscard]] __device__ __forceinline__ Span outer_span(int line) const {
    if (line >= p_.lines) return {};
    return span_at(tile_.first + (i64{line} * p_.tiling.outer()), p_.tiling.keys_outside);
  }
  [[nodiscard]] __device__ __forceinline__ Rectangle rectangle(Span outer, Span inner) const {
    return p_.tiling.keys_outside ? Rectangle{inner, outer} : Rectangle{outer, inner};
  }

  __device__ __forceinline__ void fill_lines() const {
    __shared__ Ranges ranges;
    __shared__ Fates fates[kWarp][kWarp + 2];
    const int warp = warp_index();
    const int lane = lane_index();
    const bool keys_outside = p_.tiling.keys_outside;
    const int inners = keys_outside ? tile_.sequence.queries.count : tile_.sequence.keys.count;
    const int outers = keys_outside ? tile_.sequence.key_room : tile_.sequence.queries.count;
    TileBits* const line = p_.map.words + (tile_.sequence.index * p_.map.sequence_stride) +
                           (head_ * p_.map.head_stride) + (i64{tile_.line + warp} * p_.map.line_words);
    for (int word = blockIdx.y; i64{word} * kWarp * p_.tiling.inner() < inners; word += gridDim.y) {
      const Span inner = span_at(((i64{word} * kWarp) + warp) * p_.tiling.inner(), !keys_outside);
      if constexpr (V.mask_mod) {
        find_ranges(rectangle(outer_span(warp), inner), ranges);
        __syncthreads();
      }
      fates[lane][warp] = inner.count > 0 ? judge(inner, ranges) : Fates{};
      __syncthreads();
      const Fates mine = fates[warp][lane];
      const TileBits bits{__ballot_sync(kAllLanes, mine.kept), __ballot_sync(kAllLanes, mine.hidden)};
      if (lane == 0 && warp < p_.lines && i64{warp} * p_.tiling.outer() < outers - tile_.first) line[word] = bits;
      if constexpr (V.mask_bits) {
        __shared__ u32 masked[kWarp];
        if (lane == 0) masked[warp] = bits.visited & bits.masked;
        __syncthreads();
        write_bits(word, masked);
      }
      __syncthreads();
    }
  }

  /// The warps take the pieces of the block's masked tiles in turn. Tiles that share a chunk both write all of it.
  __device__ __forceinline__ void write_bits(int word, const u32 (&masked)[kWarp]) const {
    const bool keys_outside = p_.tiling.keys_outside;
    int piece = warp_index();
    for (int line = 0; line < p_.lines; ++line) {
      int written = -1;
      for (u32 tiles = masked[line]; tiles != 0; tiles &= tiles - 1) {
        const Span outer = outer_span(line);
        const int pieces = pieces_over(outer.count, keys_outside);
        const int tile = (word * kWarp) + __ffs(static_cast<int>(tiles)) - 1;
        const Span inner = span_at(i64{tile} * p_.tiling.inner(), !keys_outside);
        const int last = (inner.end() - 1) / PairBits::kChunk;
        for (int chunk = max(inner.first / PairBits::kChunk, written + 1); chunk <= last; ++chunk, piece -= pieces) {
          for (; piece < pieces; piece += kWarp) write_piece(outer, piece, chunk);
        }
        written = last;
      }
    }
  }

  __device__ __forceinline__ void write_piece(Span outer, int piece, int chunk) const {
    const Sequence& sequence = tile_.sequence;
    const bool keys_outside = p_.tiling.keys_outside;
    u32* const rows =
        p_.pair_bits.at(sequence.index, head_, chunk, (keys_outside ? sequence.keys : sequence.queries).first);
    const auto keeps = [&](int query, int key) { return passes(query, key); };
    if (keys_outside) {
      write_keys_piece(rows, outer, piece, chunk, sequence.queries.count, keeps);
    } else {
      write_queries_piece(rows, outer, piece, chunk, sequence.keys.count, keeps);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool passes(int query, int key) const {
    const int index = tile_.sequence.index;
    bool keep = true;
    if constexpr (V.mask_mod) keep = Mask::value(arguments_, per_head_, per_query(query), per_key(key), 0);
    if constexpr (V.blocks) {
      const Grid& table = p_.blocks.coverage;
      const Coverage coverage = static_cast<const Coverage*>(table.data)[table.offset(
          index, head_, p_.block_queries.divide(query).quotient, p_.block_keys.divide(key).quotient)];
      keep = coverage == Coverage::partial ? keep : coverage == Coverage::full;
    }
    if constexpr (V.boolean_mask)
      keep &= static_cast<const u8*>(p_.mask.data)[p_.mask.offset(index, head_, query, key)] != 0;
    return keep;
  }

  __device__ __forceinline__ void find_ranges(Rectangle spans, Ranges& ranges) const {
    if (spans.queries.count > 0) {
      const auto found = ranges_over<Mask>(spans.queries, [&](int i) { return per_query(i); });
      if (lane_index() == 0) ranges.queries[warp_of_thread()] = found;
    }
    if (spans.keys.count > 0) {
      const auto found = ranges_over<Mask>(spans.keys, [&](int i) { return per_key(i); });
      if (lane_index() == 0) ranges.keys[warp_of_thread()] = found;
    }
  }

  __device__ __forceinline__ static int warp_of_thread() { return threadIdx.x / kWarp; }
  [[nodiscard]] __device__ __forceinline__ auto per_query(int query) const {
    __builtin_assume(query >= 0);
    return Mask::per_query(arguments_, per_head_, query);
  }
  [[nodiscard]] __device__ __forceinline__ auto per_key(int key) const {
    __builtin_assume(key >= 0);
    return Mask::per_key(arguments_, per_head_, key);
  }

  /// Of the lane's own line.
  [[nodiscard]] __device__ __forceinline__ Fates judge(Span inner, const Ranges& ranges) const {
    const int lane = lane_index();
    const Span outer = outer_span(lane);
    const Fates banded = outer.count > 0 ? by_band(outer, inner) : Fates{};
    const Listed listed = V.blocks && banded.kept ? by_table(rectangle(outer, inner)) : Listed{{}, true};
    Fates answers{true, false};
    if constexpr (V.mask_mod) {
      const bool asked = banded.kept && listed.asks;
      // A table of these very tiles has been through all this.
      const bool known = V.blocks && p_.blocks.queries == p_.tiling.queries && p_.blocks.keys == p_.tiling.keys;
      if (asked) {
        const int warp = warp_of_thread();
        const auto bounds = Mask::bounds(arguments_, per_head_, ranges.queries[p_.tiling.keys_outside ? warp : lane],
                                         ranges.keys[p_.tiling.keys_outside ? lane : warp]);
        answers = {bounds.high != 0, bounds.low == 0};
      }
      settle(asked && answers.both() && !known, inner, banded.hidden, answers, [&](Rectangle tile, Fates seen) {
        return visit_pairs(tile, seen, [&](int query, int key) {
          return Mask::value(arguments_, per_head_, per_query(query), per_key(key), 0);
        });
      });
    }
    Fates fates = banded.under(listed.given(answers));
    if constexpr (V.boolean_mask) {
      settle(fates.kept, inner, fates.hidden, fates, [&](Rectangle tile, Fates seen) {
        return visit_booleans(p_.mask, tile_.sequence.index, head_, tile, seen);
      });
    }
    return fates;
  }

  /// The warp visits the tile of each lane that is `open`. If that is `masked` anyway, one kept pair ends the visit.
  template <class Visit>
  __device__ __forceinline__ void settle(bool open, Span inner, bool masked, Fates& fates, const Visit& visit) const {
    const u32 masked_lanes = __ballot_sync(kAllLanes, masked);
    for (u32 lanes = __ballot_sync(kAllLanes, open); lanes != 0; lanes &= lanes - 1) {
      const int line = __ffs(static_cast<int>(lanes)) - 1;
      const Fates seen = visit(rectangle(outer_span(line), inner), Fates{false, ((masked_lanes >> line) & 1) != 0});
      if (line == lane_index()) fates = seen;
    }
  }

  /// Rows past the last query are never written, but those past the last key reach the queries' gradients.
  [[nodiscard]] __device__ __forceinline__ Fates by_band(Span outer, Span inner) const {
    const Tiling& tiling = p_.tiling;
    const Sequence::Band band = tile_.sequence.band(p_.sequences, tiling.keys_outside);
    const int lowest = inner.first - (outer.end() - 1);
    const int highest = (inner.end() - 1) - outer.first;
    const bool cut = inner.count < tiling.inner() || (tiling.keys_outside && outer.count < tiling.outer());
    return {highest >= band.lowest && lowest <= band.highest, cut || lowest < band.lowest || highest > band.highest};
  }

  [[nodiscard]] __device__ __forceinline__ Listed by_table(Rectangle tile) const {
    const BlockTable& table = p_.blocks;
    const auto* const blocks =
        static_cast<const Coverage*>(table.coverage.data) + table.coverage.offset(tile_.sequence.index, head_);
    const int first_column = tile.keys.first / table.keys;
    const int last_column = (tile.keys.end() - 1) / table.keys;
    const int last_row = (tile.queries.end() - 1) / table.queries;
    Listed listed{};
#pragma unroll 1
    for (int row = tile.queries.first / table.queries; row <= last_row; ++row) {
#pragma unroll 1
      for (int column = first_column; column <= last_column; ++column) {
        const Coverage coverage = blocks[table.coverage.offset(0, 0, row, column)];
        listed.decided.kept |= coverage == Coverage::full;
        listed.decided.hidden |= coverage != Coverage::full && coverage != Coverage::partial;
        listed.asks |= coverage == Coverage::partial;
      }
    }
    return listed;
  }

  const TileMapParams& p_;
  OuterTile tile_;
  int head_;
  const Mask::Arguments& arguments_;
  Mask::PerHead per_head_;
};

}  // namespace warpfit::kernels
