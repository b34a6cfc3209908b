#pragma once

#include "kernels/gemm/config.hpp"

namespace warpfit::kernels {

/// How finished tiles reach global memory.
enum class Store : u8 {
  boxes,     ///< Through the copy engine: 16-bit rows that start and end on 16 bytes.
  rows,      ///< Through shared memory, a row at a time: 16-bit rows of any alignment.
  pairs,     ///< Straight from registers: FP32 rows that are 8-byte aligned.
  elements,  ///< The same for anything else.
};

/// What the consumer warpgroups divide between them.
enum class Teamwork : u8 {
  rows,    ///< Each tile's rows. Only here can there be three of them.
  tiles,   ///< Whole tiles, taking turns on the tensor cores ("ping-pong"), which hides a long epilogue.
  blocks,  ///< Each tile's blocks of K. A lone consumer of a small FP8 tile would mostly wait for its own products.
  none,    ///< There is only one.
};

// Named barriers. Turns and columns have one for each consumer.
inline constexpr int kTurnBarriers = 1;
inline constexpr int kColumnBarriers = 3;
inline constexpr int kHandoverBarrier = 6;

/// A consumer warp stages its output 16 rows by 64 columns at a time.
inline constexpr int kChunkRows = 16;
inline constexpr int kChunkColumns = 64;
inline constexpr int kChunkBytes = kChunkRows * kChunkColumns * 2;

/// The most weight scales that a tile needs for one block of K.
inline constexpr int kMostSpans = 16;

struct PersistentConfig {
  Type input = Type::bf16;
  Teamwork teamwork = Teamwork::rows;
  int group_rows = 64;      ///< Rows of x that each consumer takes.
  int row_groups = 2;       ///< The consumers, if they divide the rows.
  int width = 128;          ///< Rows of the weight in a tile.
  int cluster_rows = 1;     ///< Blocks one above the other, which share the weight's tile: 1 or 2.
  int cluster_columns = 1;  ///< Blocks side by side, which share x's.
  int stages = 0;
  bool x_transposed = false;
  bool weight_transposed = false;

  Type weight_scale = Type::fp32;
  bool scales_columns = false;  ///< The weight has one scale a row, which the epilogue applies.

  Store store = Store::boxes;
  int chunk_buffers = 1;         ///< For each consumer warp.
  bool deferred_store = false;   ///< A tile waits in registers, and leaves during the next tile's products.
  bool paired_residual = false;  ///< Two neighbouring residuals are one aligned access.
  bool holds_residual = false;   ///< It comes to registers during the tile's products.
  EpilogueConfig epilogue{};
  int rotated_head = 0;   ///< The size of the heads that it rotates, whole chunks that divide the width; 0 for none.
  bool by_depth = false;  ///< The groups divide K, as a weight's gradient needs. Both operands are transposed.

  [[nodiscard]] constexpr bool is_fp8() const { return input == Type::e4m3; }
  [[nodiscard]] constexpr bool by_rows() const { return epilogue.grouped && !by_depth; }
  [[nodiscard]] constexpr bool stages_output() const { return store == Store::boxes || store == Store::rows; }
  [[nodiscard]] constexpr int depth() const { return kRowBytes / bytes_of(input); }
  [[nodiscard]] constexpr int groups_per_tile() const { return teamwork == Teamwork::rows ? row_groups : 1; }
  [[nodiscard]] constexpr int consumers() const {
    return teamwork == Teamwork::tiles || teamwork == Teamwork::blocks ? 2 : groups_per_tile();
  }
  [[nodiscard]] constexpr int height() const { return group_rows * groups_per_tile(); }
  [[nodiscard]] constexpr int out_width() const { return epilogue.gated ? width / 2 : width; }
  [[nodiscard]] constexpr int chunks() const { return ceil_div(out_width(), kChunkColumns) * group_rows / kMmaRows; }
  /// The registers that hold a thread's cosines and sines.
  [[nodiscard]] constexpr int angle_words() const { return rotated_head / 2 * group_rows / kMmaRows; }
  [[nodiscard]] constexpr int cluster() const { return cluster_rows * cluster_columns; }
  /// FP8 needs a second set of accumulators, so the widest tile takes two passes.
  [[nodiscard]] constexpr int mma_width() const { return is_fp8() && width > 192 ? width / 2 : width; }
  /// The most columns that are sure to share a weight scale: the greatest common divisor of a tile and a block.
  [[nodiscard]] constexpr int scale_span() const {
    const int power_of_two = out_width() & -out_width();
    const int block = epilogue.interleaved ? kScaleBlock / 2 : kScaleBlock;
    return power_of_two < block ? power_of_two : block;
  }

  [[nodiscard]] constexpr TileConfig x_tile() const {
    return {height(), x_transposed, false, cluster(), cluster_columns == 1 ? 0 : cluster_rows, by_rows()};
  }
  [[nodiscard]] constexpr TileConfig weight_tile() const {
    return {width, weight_transposed, epilogue.gated, cluster(), cluster_rows - 1, by_rows(), epilogue.interleaved};
  }

  /// One warp cannot start copies as fast as a small tile uses them.
  [[nodiscard]] constexpr int loaders() const { return height() * width <= 128 * 96 ? 2 : 1; }
  /// Producers give registers to consumers, which takes a whole warpgroup; otherwise three warps are enough.
  [[nodiscard]] constexpr bool moves_registers() const { return consumers() > 1; }
  [[nodiscard]] constexpr int threads() const {
    return (consumers() * kWarpgroup) + (moves_registers() ? kWarpgroup : 3 * kWarp);
  }

  // Shared memory, in order: stages, chunk buffers, sums handed over, each stage's scales, each consumer's column
  // values, barriers.
  [[nodiscard]] constexpr int stage_bytes() const { return x_tile().bytes() + weight_tile().bytes(); }
  /// A copy starts on 16 bytes, which a group's rows need not.
  [[nodiscard]] constexpr int x_scale_rows() const { return height() + (epilogue.grouped ? 32 : 0); }
  [[nodiscard]] constexpr int stage_scale_bytes() const {
    return is_fp8() ? 4 * (x_scale_rows() + (2 * kMostSpans)) : 0;
  }
  [[nodiscard]] constexpr int column_bytes() const {
    return 4 * width * ((epilogue.has_bias ? 1 : 0) + (scales_columns ? 1 : 0));
  }
  [[nodiscard]] constexpr int chunks_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] constexpr int handover_offset() const {
    return chunks_offset() + (stages_output() ? consumers() * 4 * chunk_buffers * kChunkBytes : 0);
  }
  [[nodiscard]] constexpr int scales_offset() const {
    return handover_offset() + (teamwork == Teamwork::blocks ? 4 * height() * width : 0);
  }
  [[nodiscard]] constexpr int columns_offset() const { return scales_offset() + (stages * stage_scale_bytes()); }
  [[nodiscard]] constexpr int barriers_offset() const { return columns_offset() + (consumers() * column_bytes()); }
  [[nodiscard]] constexpr int shared_bytes() const { return barriers_offset() + (16 * stages); }
};

struct PersistentParams {
  OperandMaps x;
  OperandMaps weight;
  TensorMap x_scales;  ///< FP32, with a row for each block of K.
  TensorMap out;       ///< A whole chunk.
  TensorMap out_tail;  ///< A tile's last chunk, where that is narrower.
  EpilogueParams epilogue;
  View weight_rows;  ///< For prefetching.
  Scales weight_scales;
  Raster raster;  ///< Of clusters' tiles.
  int depth;
  int k_blocks;
  int prefetch_blocks;
  GroupParams groups;
  View angles[2];  ///< FP32 cosines and sines, with a row for each of x's.
  int rotated_columns;
};

}  // namespace warpfit::kernels
