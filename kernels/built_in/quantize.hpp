#pragma once

#include "kernels/built_in/microscaled.hpp"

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
  float* partial_amax;     ///< For one scale a tensor: a value for each thread block.
  TypedView global_scale;  ///< Of NVFP4, if it has one.
  GroupParams groups;      ///< The matrices, as in a `Stack`. Only blocks of one row can have several.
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

/// Of the lane's share of the block, ignoring NaN, and for a global scale infinity too.
WARPFIT_PORTABLE float amax_of(const QuantizeParams& params, const Block& block, Lane lane) {
  const float limit = float_from_bits(kInfinityBits - (params.global_scale.data == nullptr ? 0 : 1));
  float amax = 0;
  for_each_quad(block.region, lane, [&](const Place& place) {
    const Quad quad = load(params.x, place);
    for (const float value : quad.at) amax = fabsf(value) > amax && fabsf(value) <= limit ? fabsf(value) : amax;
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

/// It takes the largest block's scale to E4M3's largest value.
WARPFIT_PORTABLE float global_scale_for(float amax) { return fmaxf(amax, kSmallestAmax) / (kE4m3Max * kE2m1Max); }

/// Quantises a whole block of a microscaled format. FP32 scales are those of `quantize_input`.
template <class Format>
WARPFIT_PORTABLE void write_microblock(const QuantizeParams& params, const Block& block, float global_scale) {
  const Region& region = block.region;
  Format values;
  values.load(params.x, region.row, region.column, params.columns);
  float scale = 0;
  if (params.scales.type == Type::fp32) {
    scale = values.input_scale();
    write(address_of<4>(params.scales, block.down, block.across), scale);
  } else {
    const u8 code = values.scale_code(global_scale);
    scale = decode_scale(Format::kScales, code) * global_scale;
    write(address_of<1>(params.scales, block.down, block.across), code);
  }
  u32 words[Format::kWords];
  values.encode(scale, words);

  constexpr int kPerStore = Format::kWords < 4 ? Format::kWords : 4;
  using Stored = Words<kPerStore>;
  const i64 stride = params.codes.column_stride;
  char* address = address_of<1>(params.codes, region.row, block.across * Format::kWords * 4);
  if (region.columns == Format::kSize && stride == 1 && reinterpret_cast<u64>(address) % sizeof(Stored) == 0) {
    WARPFIT_UNROLL
    for (int first = 0; first < Format::kWords; first += kPerStore, address += sizeof(Stored)) {
      Stored stored{};
      for (int i = 0; i < kPerStore; ++i) stored.word[i] = words[first + i];
      write(address, stored);
    }
    return;
  }
  const int bytes = static_cast<int>(region.columns) * Format::kCodeBits / 8;
  WARPFIT_UNROLL
  for (int i = 0; i < Format::kWords * 4; ++i, address += stride) {
    if (i < bytes) write(address, static_cast<u8>(words[i / 4] >> (i % 4 * 8)));
  }
}

/// The same matrix as one block.
WARPFIT_PORTABLE Block whole_matrix(const QuantizeParams& params) {
  return {0, 0, {0, 0, params.rows, params.columns}};
}

}  // namespace warpfit::kernels
