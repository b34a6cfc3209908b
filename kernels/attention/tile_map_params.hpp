#pragma once

#include "kernels/attention/params.hpp"
#include "kernels/parts/divisor.hpp"

namespace warpfit::kernels {

/// A warp for each tile of a word.
inline constexpr int kTileMapThreads = 32 * kWarp;

/// A block fills one word in each of `lines` neighbouring lines. Along x, blocks count those groups of lines, then
/// sequences unless the outer side is packed, then heads. Along y they share out a line's words.
struct TileMapParams {
  SequenceParams sequences;
  Grid mask;
  BlockTable blocks;
  Divisor block_queries;
  Divisor block_keys;
  TileMap map;
  PairBits pair_bits;
  u32* ticket;  ///< To be cleared, unless it is null.
  Tiling tiling;
  int lines;   ///< At most 32, and 1 if the outer side is packed.
  int groups;  ///< Of lines: in a sequence, or in all if they are packed.
  int groups_per_head;
  i64 mask_words[kFunctionWords];
};

}  // namespace warpfit::kernels
