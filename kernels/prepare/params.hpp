#pragma once

#include "kernels/parts/types.hpp"

// Kernels that put an operand into the form that a GEMM reads.
namespace warpfit::kernels {

inline constexpr int kPrepareThreads = 256;
inline constexpr int kRoundedPerThreadBlock = kPrepareThreads / kLanesPerScale;

struct RoundRowsParams {
  View x;
  View values;
  View scales;
  int rows;
  int columns;
  int stored_columns;  ///< Those past `columns` get zeros.
  u32 blocks_per_row;
};

struct GatherScalesParams {
  Scales source;
  View destination;
  u32 rows;
  u32 blocks;
};

/// Copies `lines` lines of `length` elements to 16-byte aligned lines.
struct RepackJob {
  View source;
  void* destination;
  u32 lines;
  int length;
  u32 vectors_per_line;  ///< Of 16 bytes, that hold elements.
  u32 pitch;             ///< In vectors.
  int element_bytes;
};

/// `blockIdx.y` picks the job, so both operands take one launch.
struct RepackParams {
  RepackJob jobs[2];
};

}  // namespace warpfit::kernels
