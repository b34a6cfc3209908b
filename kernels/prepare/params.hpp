#pragma once

#include "kernels/built_in/quad.hpp"

// Kernels that put an operand into the form that a GEMM reads.
namespace warpfit::kernels {

inline constexpr int kPrepareThreads = 256;
inline constexpr int kRoundedPerThreadBlock = kPrepareThreads / kLanesPerScale;
inline constexpr int kDecodedPerThread = 8;
inline constexpr int kOrderedPerThread = 32;

/// The matrices of one operand.
struct Stack {
  GroupParams groups;  ///< `count` is the matrices'. Only by `counts` are there bounds, past which rows are skipped.
  u32 rows;
};

struct RoundRowsParams {
  View x;
  View values;
  View scales;
  Stack stack;
  int columns;
  int stored_columns;  ///< Those past `columns` get zeros.
  u32 blocks_per_row;
};

struct GatherScalesParams {
  Scales source;
  View destination;
  Stack stack;
  u32 blocks;
};

/// For the passes that write 16-bit or fp32 rows.
struct WidenParams {
  ScaledView source;
  TypedView destination;
  Stack stack;
  int columns;
  int stored_columns;  ///< Those past `columns` get zeros.
  u32 pieces_per_row;  ///< A piece is what a thread takes.
};

/// Copies lines of `length` elements to 16-byte aligned lines.
struct RepackJob {
  View source;
  View destination;  ///< Its strides count vectors.
  Stack lines;
  int length;
  u32 vectors_per_line;  ///< Of 16 bytes, that hold elements.
  int element_bytes;
};

/// `blockIdx.z` picks the job, so x, the weight and its scales take one launch.
struct RepackParams {
  RepackJob jobs[3];
};

}  // namespace warpfit::kernels
