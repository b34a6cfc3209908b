#pragma once

#include "kernels/gemm/mma/config.hpp"

namespace warpfit::kernels {

/// Which row of an operand stands in each row of a tile.
struct TileRows {
  int first;  ///< Counted as in `out`, and so is `end`.
  int end;
  bool gated = false;
  /// If not 0, each stretch of this many rows is dealt out to its groups of 8 in turn, as cards are.
  int dealt = 0;

  __device__ __forceinline__ static TileRows of_x(const Epilogue& epilogue, int first) {
    return {first, static_cast<int>(epilogue.rows)};
  }
  __device__ __forceinline__ static TileRows of_weight(const Epilogue& epilogue, int first, bool gated, int dealt = 0) {
    return {gated ? first / 2 : first, static_cast<int>(epilogue.columns), gated, dealt};
  }

  /// It only moves and drops bits, so the offsets of two rows with no bit in common add up.
  [[nodiscard]] __device__ __forceinline__ int offset(u32 row) const {
    const u32 kept = gated ? (row / (2 * kRun) * kRun) + (row % kRun) : row;
    if (dealt == 0) return static_cast<int>(kept);
    const u32 stretch = gated ? dealt / 2 : dealt;
    return static_cast<int>((kept / stretch * stretch) + (kept % kRun * (stretch / kRun)) + (kept % stretch / kRun));
  }
  [[nodiscard]] __device__ __forceinline__ int in_out(int row) const { return first + offset(row); }
  /// Rows past the end repeat the last one.
  [[nodiscard]] __device__ __forceinline__ int in_operand(int row) const {
    return min(in_out(row), end - 1) + (gated && (row & kRun) != 0 ? end : 0);
  }
};

}  // namespace warpfit::kernels
