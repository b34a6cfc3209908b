#pragma once

#include "kernels/parts/types.hpp"

// A block-scaled product in the form that NVIDIA's kernels read: aligned rows, and scales in their layouts. The passes
// that stage it and the cutlass module both find each group's part with these functions.
namespace warpfit::kernels {

/// Scales are kept in bands of this many rows, and each group's start a new one.
inline constexpr int kBandRows = 128;
/// A tile holds a band's one-byte scales for this many blocks of K.
inline constexpr int kTileBlocks = 4;
inline constexpr int kTileBytes = kBandRows * kTileBlocks;

/// Where a row's scale for a block lies, in bytes, if the row has `blocks` of them. FP32 scales are row-major. Those of
/// one byte are in tiles, in which rows that are 32 apart are neighbours.
constexpr i64 scale_offset(Type scales, i64 row, i64 block, i64 blocks) {
  if (scales == Type::fp32) return ((row * blocks) + block) * bytes_of(Type::fp32);
  const i64 tile = (row / kBandRows * ceil_div<i64>(blocks, kTileBlocks)) + (block / kTileBlocks);
  return (tile * kTileBytes) + (row % kWarp * kVectorBytes) + (row % kBandRows / kWarp * kTileBlocks) +
         (block % kTileBlocks);
}

struct StagedOperand {
  View values;  ///< Row-major. Strides count bytes, and are multiples of 16.
  u8* scales;
  i64 band_bytes;
  i64 bands;  ///< Of all groups, for one part of K.
};

/// K may be cut into `parts` of equal depth, each with scales and an output of its own.
struct StagedProduct {
  StagedOperand x;
  StagedOperand weight;
  View out;  ///< Row-major.
  i64 out_part_stride;
  float* factors;      ///< Two for each group: what multiplies its sums, and 0.
  GroupParams groups;  ///< `count` is 1 without groups.
  int rows;            ///< Of each matrix of x.
  int columns;         ///< The weight's rows.
  int parts;
  int depth;   ///< Of a part, in values that fill whole vectors.
  int blocks;  ///< The scales in a row of a part.
  Type value_type;
  Type scale_type;
};

/// The runs of x's rows that each meet one matrix of the weight.
constexpr int spans_of(const StagedProduct& p) {
  return p.groups.kind == Grouping::segments ? ceil_div(p.rows, kSegmentRows) : p.groups.count;
}

constexpr int row_bytes_of(const StagedProduct& p) { return p.value_type == Type::e2m1x2 ? p.depth / 2 : p.depth; }

/// Each span may waste less than a band, so its start follows from its own first row, with no sum over the others.
constexpr i64 first_band_of(const StagedProduct& p, int span, int first_row) {
  if (p.groups.kind == Grouping::counts) return i64{span} * ceil_div(p.rows, kBandRows);
  return p.groups.kind == Grouping::offsets ? (first_row / kBandRows) + span : span;
}

constexpr u8* x_scales_of(const StagedProduct& p, int part, int span, int first_row) {
  return p.x.scales + (((part * p.x.bands) + first_band_of(p, span, first_row)) * p.x.band_bytes);
}

constexpr u8* weight_scales_of(const StagedProduct& p, int part, int group) {
  const i64 band = (part * p.weight.bands) + (i64{group} * ceil_div(p.columns, kBandRows));
  return p.weight.scales + (band * p.weight.band_bytes);
}

}  // namespace warpfit::kernels
