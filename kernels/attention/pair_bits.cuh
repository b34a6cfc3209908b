#pragma once

#include "kernels/attention/sequence.cuh"
#include "kernels/ptx/grid.cuh"

// Writes `PairBits`. A warp takes a piece of 1,024 pairs with its lanes along the keys, as masks lie in memory.
namespace warpfit::kernels {

/// The pieces that cover a tile's outer side, in one chunk of its inner side.
__device__ __forceinline__ int pieces_over(int outers, bool keys_outside) {
  return keys_outside ? 4 * ceil_div(outers, kWarp) : ceil_div(outers, 8);
}

__device__ __forceinline__ int inner_of_bit(int chunk, int word, int bit) {
  return (chunk * PairBits::kChunk) + (8 * (bit / 2)) + (2 * word) + (bit % 2);
}

/// 8 queries, and a chunk of keys. `rows` are the chunk's.
template <class Keeps>
__device__ __forceinline__ void write_queries_piece(u32* rows, Span queries, int piece, int chunk, int keys,
                                                    const Keeps& keeps) {
  const int first = queries.first + (8 * piece);
  const int lane = lane_index();
  u32 mine = 0;
#pragma unroll
  for (int i = 0; i < kWarp; ++i) {
    const bool keep = keeps(min(first + (i / 4), queries.end() - 1), min(inner_of_bit(chunk, i % 4, lane), keys - 1));
    const u32 word = __ballot_sync(kAllLanes, keep);
    if (i == lane) mine = word;
  }
  if (first + (lane / 4) < queries.end()) rows[(i64{first} * 4) + lane] = mine;
}

/// 32 keys, and one word of a chunk of queries.
template <class Keeps>
__device__ __forceinline__ void write_keys_piece(u32* rows, Span keys, int piece, int chunk, int queries,
                                                 const Keeps& keeps) {
  const int key = keys.first + (kWarp * (piece / 4)) + lane_index();
  u32 word = 0;
#pragma unroll 16
  for (int bit = 0; bit < 32; ++bit) {
    if (keeps(min(inner_of_bit(chunk, piece % 4, bit), queries - 1), min(key, keys.end() - 1))) word |= 1U << bit;
  }
  if (key < keys.end()) rows[(i64{key} * 4) + (piece % 4)] = word;
}

}  // namespace warpfit::kernels
