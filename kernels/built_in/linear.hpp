#pragma once

#include "kernels/built_in/epilogue.hpp"

namespace warpfit::kernels {

struct SimtLinearParams {
  ScaledView x;
  ScaledView weight;
  Epilogue epilogue;
  u32 depth;
  u32 tiles_across;
  GroupParams groups;
  bool packed;  ///< The weight's rows are whole, aligned quads.
};

/// A thread block multiplies `rows` rows of x by `width` rows of the weight, `depth` columns at a time.
struct SimtTile {
  int rows;
  int width;
  int depth;
  int shared_floats;
};

inline constexpr int kSimtThreads = 256;
inline constexpr SimtTile kSquareTile{128, 128, 8, 2 * 2 * 8 * (128 + kQuad)};
inline constexpr SimtTile kFewRowsTile{8, 16, 1024, 8 * 1024};

/// A gated tile holds both halves of the weight for half as many output columns.
WARPFIT_PORTABLE int tile_columns(const Epilogue& epilogue, int width) { return epilogue.gated ? width / 2 : width; }

/// The weight's row in a slot of the tile whose output starts at `column`. Slots past the edge repeat the last row.
WARPFIT_PORTABLE i64 weight_row(const Epilogue& epilogue, int width, i64 column, int slot) {
  const int columns = tile_columns(epilogue, width);
  const bool second_half = slot >= columns;
  const i64 output = smaller(column + slot - (second_half ? columns : 0), epilogue.columns - 1);
  if (epilogue.interleaved) return 2 * output + (second_half ? 1 : 0);
  return output + (second_half ? epilogue.columns : 0);
}

/// Finishes the quad at `slot` of one row of a tile's sums, if it lies within the output.
WARPFIT_PORTABLE void finish_in_tile(const Epilogue& epilogue, int width, i64 row, i64 column, int slot,
                                     const float* sums) {
  const Place place = place_at(row, column + slot, epilogue.columns);
  if (slot >= tile_columns(epilogue, width) || row >= epilogue.rows || place.count <= 0) return;
  const auto quad_at = [&](int first) { return decode(Type::fp32, fetch_packed<4>(sums + first)); };
  finish(epilogue, place, quad_at(slot), quad_at(epilogue.gated ? slot + width / 2 : slot));
}

}  // namespace warpfit::kernels
