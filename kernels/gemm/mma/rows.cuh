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
  bool interleaved = false;

  __device__ __forceinline__ static TileRows of_x(const Epilogue& epilogue, int first) {
    return {first, static_cast<int>(epilogue.rows)};
  }
  __device__ __forceinline__ static TileRows of_weight(const Epilogue& epilogue, int first, int dealt = 0) {
    const bool gated = epilogue.gated;
    return {gated ? first / 2 : first, static_cast<int>(epilogue.columns), gated, dealt, epilogue.interleaved};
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
    return (min(in_out(row), end - 1) * spacing()) + (gated && (row & kRun) != 0 ? (interleaved ? 1 : end) : 0);
  }
  /// The operand's rows from one of `out` to the next.
  [[nodiscard]] __device__ __forceinline__ int spacing() const { return interleaved ? 2 : 1; }
};

}  // namespace warpfit::kernels
