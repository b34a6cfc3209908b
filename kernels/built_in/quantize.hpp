#pragma once

#include "kernels/built_in/quad.hpp"

namespace warpfit::kernels {

inline constexpr int kQuantizeThreads = 256;

/// A block is the values that share a scale. The scales lie in a grid of `blocks`, `blocks_across` to a row.
struct QuantizeParams {
  TypedView x;
  TypedView codes;
  TypedView scales;
  i64 rows;
  i64 columns;
  i64 block_rows;
  i64 block_columns;
  i64 blocks_across;
  i64 blocks;
  float* partial_amax;  ///< For one scale a tensor: a value for each thread block.
};

/// The scale of a block whose largest magnitude is `amax`.
WARPFIT_PORTABLE float scale_for(float amax) { return fmaxf(amax, kSmallestAmax) / kE4m3Max; }

struct Block {
  i64 down;
  i64 across;
  Region region;
};

WARPFIT_PORTABLE Block block_at(const QuantizeParams& params, i64 index) {
  const i64 down = index / params.blocks_across;
  const i64 across = index - down * params.blocks_across;
  const i64 row = down * params.block_rows;
  const i64 column = across * params.block_columns;
  return {down,
          across,
          {row, column, smaller(params.block_rows, params.rows - row),
           smaller(params.block_columns, params.columns - column)}};
}

/// Of the lane's share of the block, ignoring NaN.
WARPFIT_PORTABLE float amax_of(const QuantizeParams& params, const Block& block, Lane lane) {
  float amax = 0;
  for_each_quad(block.region, lane, [&](const Place& place) {
    const Quad quad = load(params.x, place);
    for (const float value : quad.at) amax = fabsf(value) > amax ? fabsf(value) : amax;
  });
  return amax;
}

/// Writes the lane's share of the block, whose own `amax` this is.
WARPFIT_PORTABLE void write_block(const QuantizeParams& params, const Block& block, Lane lane, float amax) {
  float scale = scale_for(amax);
  if (params.scales.type == Type::e8m0) {
    const auto code = static_cast<u8>(to_e8m0(scale));
    scale = from_e8m0(code);
    if (lane.index == 0) write(address_of<1>(params.scales, block.down, block.across), code);
  } else if (lane.index == 0) {
    write(address_of<4>(params.scales, block.down, block.across), scale);
  }
  const float inverse = 1.0F / scale;
  for_each_quad(block.region, lane, [&](const Place& place) {
    const Quad scaled = times(load(params.x, place), inverse);
    u32 codes[kQuad];
    for (int i = 0; i < kQuad; ++i) codes[i] = to_e4m3(scaled.at[i]);
    store_as<u8>(params.codes, place, codes);
  });
}

}  // namespace warpfit::kernels
