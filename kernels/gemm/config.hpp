#pragma once

#include "kernels/parts/types.hpp"

// What the GEMM kernels have in common with each other and with the host. A `Config` is compiled in; `Params` arrive
// with each launch.
namespace warpfit::kernels {

inline constexpr int kWarpgroup = 128;
inline constexpr int kMmaRows = 64;
/// Every staged row spans the swizzle: 64 values of 16 bits, or 128 of FP8, in four wgmma steps.
inline constexpr int kRowBytes = 128;
inline constexpr int kMmaSteps = 4;

/// How an operand's tile is cut into the boxes that the copy engine moves.
struct TileConfig {
  int rows = 0;
  bool transposed = false;  ///< Contiguous along its rows' axis, not along K. 16-bit types only.
  bool gated = false;       ///< Its second half comes from the weight's second half.
  int cluster = 1;
  int partner = 0;  ///< If not 0, the block whose cluster rank differs in this bit needs the same tile.
  /// Its map has the axes (K, row, half, group), or the first two swapped if it is transposed, and no tail.
  bool grouped = false;
  bool interleaved = false;  ///< The halves are the even and the odd rows. Only if grouped.

  [[nodiscard]] constexpr int box_rows() const {
    if (transposed) return kMmaRows;
    return gated || partner != 0 ? rows / 2 : rows;
  }
  [[nodiscard]] constexpr int bytes() const { return rows * kRowBytes; }
};

struct OperandMaps {
  TensorMap whole;
  TensorMap tail;  ///< Its box has the rows that are left after the last whole one.
};

struct EpilogueConfig {
  Type out = Type::bf16;
  Activation activation = Activation::none;
  bool gated = false;
  bool has_bias = false;
  Type bias = Type::fp32;
  bool has_residual = false;
  Type residual = Type::fp32;
  bool grouped = false;
  bool interleaved = false;
  bool scaled = false;  ///< By the operands' global scales.
};

struct EpilogueParams {
  View out;
  View bias;
  View residual;
  int rows;
  int columns;            ///< Of the output: half the weight's rows when gated.
  View global_scales[2];  ///< FP32; null for none.
};

/// The order in which tiles are visited: down a band of `band` rows of tiles, then across.
struct Raster {
  u32 rows;
  u32 columns;
  u32 band;
};

}  // namespace warpfit::kernels
