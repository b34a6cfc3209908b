#pragma once

#include "kernels/gemm/config.hpp"

namespace warpfit::kernels {

/// What the tensor cores multiply.
enum class Product : u8 {
  plain,        ///< 16-bit weight and x.
  decoded,      ///< An FP8 weight, widened in registers, and 16-bit x.
  fp8,          ///< An FP8 weight and FP8 x.
  rounded,      ///< An FP8 weight and 16-bit x, which the kernel rounds to FP8.
  microscaled,  ///< A weight with a scale for each 16 or 32 values, widened and scaled in registers, and 16-bit x.
};

inline constexpr int kMaxSplits = 8;
/// One warp's sums for 8 tokens: the unit in which a cluster shares out its reduction.
inline constexpr int kPatchBytes = kWarp * 16;

struct SplitConfig {
  Product product = Product::plain;
  Type x = Type::bf16;
  int consumers = 1;  ///< Warpgroups, each with 64 rows of the weight.
  int tokens = 8;     ///< Rows of x in a tile.
  int stages = 0;
  int blocks_per_sm = 1;
  bool x_transposed = false;
  bool weight_transposed = false;
  Type x_scale = Type::fp32;
  Type weight_scale = Type::fp32;
  bool fp4 = false;
  bool x_ordered = false;   ///< Already, for an FP4 weight.
  bool scale_runs = false;  ///< A lane may load `scale_run()` bytes of a row's scales at once.
  EpilogueConfig epilogue{};

  [[nodiscard]] constexpr Type weight() const {
    if (product == Product::plain) return x;
    return fp4 ? Type::e2m1x2 : Type::e4m3;
  }
  [[nodiscard]] constexpr int depth() const { return fp4 ? 2 * kRowBytes : kRowBytes / bytes_of(weight()); }
  [[nodiscard]] constexpr int width() const { return consumers * kMmaRows; }
  [[nodiscard]] constexpr int halves() const { return epilogue.gated ? 2 : 1; }
  [[nodiscard]] constexpr int out_width() const { return width() / halves(); }
  [[nodiscard]] constexpr bool scales_tokens() const { return product == Product::fp8 || product == Product::rounded; }
  [[nodiscard]] constexpr bool orders_x() const { return fp4 && !x_ordered; }
  /// Of a microscaled weight: the neighbouring scales among which a lane finds its own for a block of K.
  [[nodiscard]] constexpr int scale_run() const { return weight_scale == Type::e4m3 ? 8 : depth() / 128; }
  /// Beside a narrow weight, 16-bit x needs several tiles to cover the same K.
  [[nodiscard]] constexpr int x_tiles() const { return depth() * bytes_of(x) / kRowBytes; }
  [[nodiscard]] constexpr TileConfig x_tile() const {
    return {.rows = tokens, .transposed = x_transposed, .grouped = epilogue.grouped};
  }
  [[nodiscard]] constexpr TileConfig weight_tile() const {
    return {width(), weight_transposed, epilogue.gated, 1, 0, epilogue.grouped, epilogue.interleaved};
  }

  /// Warps that bring x's scales, round x and so make them, or put x in the order of an FP4 weight.
  [[nodiscard]] constexpr int scaling_warps() const {
    if (product == Product::rounded) return tokens < 16 ? tokens / 4 : 4;
    return product == Product::fp8 || orders_x() ? 1 : 0;
  }
  /// Two sets of 128 tokens' sums need registers from the producers, who must then fill a warpgroup.
  [[nodiscard]] constexpr bool moves_registers() const {
    return consumers == 2 && tokens == 128 && (product == Product::decoded || product == Product::fp8);
  }
  [[nodiscard]] constexpr int threads() const {
    return (consumers * kWarpgroup) + (moves_registers() ? kWarpgroup : (scaling_warps() + 1) * kWarp);
  }

  // Shared memory, in order: stages, which the reduction reuses; each stage's scales; barriers.
  [[nodiscard]] constexpr int stage_bytes() const { return weight_tile().bytes() + (x_tiles() * x_tile().bytes()); }
  [[nodiscard]] constexpr int patches() const { return (out_width() / 16) * (tokens / 8); }
  [[nodiscard]] constexpr int scales_offset() const {
    const int reduction_bytes = ((2 * patches()) + kMaxSplits - 1) * halves() * kPatchBytes;
    return stages * stage_bytes() > reduction_bytes ? stages * stage_bytes() : reduction_bytes;
  }
  [[nodiscard]] constexpr int barriers_offset() const {
    return scales_offset() + (scales_tokens() ? stages * tokens * 4 : 0);
  }
  [[nodiscard]] constexpr int shared_bytes() const { return barriers_offset() + (32 * stages) + 8; }
};

struct SplitParams {
  OperandMaps x;
  OperandMaps weight;
  EpilogueParams epilogue;
  Scales x_scales;
  Scales weight_scales;
  Raster raster;
  int k_blocks;
  int splits;  ///< The cluster's size; at most `k_blocks`.
  int patches_per_block;
  int prefetch_blocks;
  View weight_rows;  ///< For prefetching.
  int last_scale;    ///< Of a microscaled weight's row.
};

/// A grouped kernel is up to this many in one, each with half the tokens of the last.
inline constexpr int kMostTokenCounts = 3;

struct GroupedSplitParams {
  SplitParams split;
  OperandMaps x[kMostTokenCounts];
  GroupParams groups;
  u32 tile_stride;  ///< From a cluster's tile to its next; 0 if there is a cluster for every tile.
  UnsortedGroups unsorted;
};

}  // namespace warpfit::kernels
