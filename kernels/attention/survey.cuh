#pragma once

#include "kernels/attention/sequence.cuh"
#include "kernels/ptx/grid.cuh"

// What a mask does to a rectangle of pairs. Every function here is run by a whole warp.
namespace warpfit::kernels {

/// What may become of a tile's pairs.
struct Fates {
  bool kept;
  bool hidden;

  [[nodiscard]] __device__ __forceinline__ bool both() const { return kept && hidden; }
  /// Under this mask and another.
  [[nodiscard]] __device__ __forceinline__ Fates under(Fates other) const {
    return {kept && other.kept, hidden || other.hidden};
  }
};

/// Neither is empty.
struct Rectangle {
  Span queries;
  Span keys;
};

/// The ranges of the terms that `terms(index)` gives, over a span.
template <class Mask, class Terms>
__device__ __forceinline__ auto ranges_over(Span span, const Terms& terms) {
  const auto at = [&](int i) { return Mask::ranges_of(terms(span.first + min(i + lane_index(), span.count - 1))); };
  // Two at a time, so that their loads overlap.
  auto ranges = Mask::hull_of(at(0), at(kWarp));
#pragma unroll 1
  for (int i = 2 * kWarp; i < span.count; i += 2 * kWarp) {
    ranges = Mask::hull_of(ranges, Mask::hull_of(at(i), at(i + kWarp)));
  }
#pragma unroll 1
  for (int distance = 1; distance < kWarp; distance *= 2) {
    u32 words[sizeof(ranges) / 4];
    memcpy(words, &ranges, sizeof(ranges));
#pragma unroll
    for (u32& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
    auto others = ranges;
    memcpy(&others, words, sizeof(ranges));
    ranges = Mask::hull_of(ranges, others);
  }
  return ranges;
}

/// Asks `keeps(query, key)` until both fates have been seen, counting those that are `seen` already.
template <class Keeps>
__device__ __forceinline__ Fates visit_pairs(Rectangle tile, Fates seen, const Keeps& keeps) {
  const auto note = [&](bool kept, bool hidden) {
    seen = {__any_sync(kAllLanes, kept) != 0 || seen.kept, __any_sync(kAllLanes, hidden) != 0 || seen.hidden};
  };
  const auto [queries, keys] = tile;
  const int lane = lane_index();
  // A lattice that takes in the corners settles most tiles that a mask's edge crosses.
  const bool sample = keeps(queries.first + static_cast<int>(i64{queries.count - 1} * (lane / 8) / 3),
                            keys.first + static_cast<int>(i64{keys.count - 1} * (lane % 8) / 7));
  note(sample, !sample);

  constexpr int kRows = 4;
  constexpr int kColumns = 2;
#pragma unroll 1
  for (int column = 0; column < keys.count && !seen.both(); column += kColumns * kWarp) {
#pragma unroll 1
    for (int row = 0; row < queries.count && !seen.both(); row += kRows) {
      bool any = false;
      bool all = true;
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        const bool keep = keeps(queries.first + min(row + (i / kColumns), queries.count - 1),
                                keys.first + min(column + (kWarp * (i % kColumns)) + lane, keys.count - 1));
        any |= keep;
        all &= keep;
      }
      note(any, !all);
    }
  }
  return seen;
}

/// Whether any of 4 bytes is zero.
__device__ __forceinline__ bool has_zero(u32 bytes) { return ((bytes - 0x01010101U) & ~bytes & 0x80808080U) != 0; }

/// A boolean mask is read once and is large, so this reads it in vectors where it can.
__device__ __forceinline__ Fates visit_booleans(const Grid& mask, int sequence, int head, Rectangle tile, Fates seen) {
  if (mask.strides[2] == 0) tile.queries.count = 1;
  if (mask.strides[3] == 0) tile.keys.count = 1;
  const u8* const matrix = static_cast<const u8*>(mask.data) + mask.offset(sequence, head);
  const u8* const corner = matrix + mask.offset(0, 0, tile.queries.first, tile.keys.first);
  if (mask.strides[3] != 1 || (reinterpret_cast<u64>(corner) | mask.strides[2] | tile.keys.count) % kVectorBytes != 0) {
    return visit_pairs(tile, seen, [&](int query, int key) { return matrix[mask.offset(0, 0, query, key)] != 0; });
  }
  constexpr int kInFlight = 4;
  const int width = tile.keys.count / kVectorBytes;
  const int count = width * tile.queries.count;
#pragma unroll 1
  for (int first = 0; first < count && !seen.both(); first += kInFlight * kWarp) {
    Fates here{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const u32 at = min(first + (i * kWarp) + lane_index(), count - 1);
      const uint4 v =
          *reinterpret_cast<const uint4*>(corner + ((at / width) * mask.strides[2]) + ((at % width) * kVectorBytes));
      here.kept |= (v.x | v.y | v.z | v.w) != 0;
      here.hidden |= has_zero(v.x) || has_zero(v.y) || has_zero(v.z) || has_zero(v.w);
    }
    seen = {__any_sync(kAllLanes, here.kept) != 0 || seen.kept, __any_sync(kAllLanes, here.hidden) != 0 || seen.hidden};
  }
  return seen;
}

}  // namespace warpfit::kernels
