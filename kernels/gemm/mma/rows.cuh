#pragma once

#include "kernels/gemm/mma/config.hpp"

namespace warpfit::kernels {

/// Which row of an operand stands in each row of a tile.
struct TileRows {
  int first;  ///< Counted as in `out`, and so is `end`.
  int end;
  bool gated;

  __device__ __forceinline__ static TileRows of_x(const Epilogue& epilogue, int first) {
    return {first, static_cast<int>(epilogue.rows), false};
  }
  template <KnownEpilogue E = KnownEpilogue{}>
  __device__ __forceinline__ static TileRows of_weight(const Epilogue& epilogue, int first) {
    const bool gated = E.known ? E.is.gated : epilogue.gated;
    return {gated ? first / 2 : first, static_cast<int>(epilogue.columns), gated};
  }

  /// How far `out` moves on with a whole number of pairs of runs.
  [[nodiscard]] __device__ __forceinline__ int span(int rows) const { return gated ? rows / 2 : rows; }
  [[nodiscard]] __device__ __forceinline__ int in_out(int row) const {
    return first + (gated ? (row / (2 * kRun) * kRun) + (row % kRun) : row);
  }
  /// Rows past the end repeat the last one.
  [[nodiscard]] __device__ __forceinline__ int in_operand(int row) const {
    return min(in_out(row), end - 1) + (gated && (row & kRun) != 0 ? end : 0);
  }
};

}  // namespace warpfit::kernels
