#pragma once

#include "kernels/attention/params.hpp"
#include "kernels/attention/simt/interpreter.hpp"

// What the host tells the simt family's attention kernels.
namespace warpfit::kernels::simt {

inline constexpr int kThreads = 128;
/// A tile has so many inner rows, and a panel of sums so many columns.
inline constexpr int kEdge = 64;
/// A block sums so many columns of its result. Blocks that sum the others compute the scores again.
inline constexpr int kBlockColumns = 2 * kEdge;
/// A tile's outer rows are this many times a thread's.
inline constexpr int kRowGroups = 8;
inline constexpr int kManyRows = 8;
inline constexpr int kFewRows = 1;

/// Two blocks fit the 64 KB of the smallest SM.
constexpr int shared_bytes(int thread_rows) { return (kEdge + (kRowGroups * thread_rows)) * kEdge * 4; }

/// Gradients that many pairs add to, in any order and yet to the same bits. One launch finds each sum's largest term,
/// and the next adds the terms as integers on that scale.
struct ExactSums {
  u32* largest;
  i64* totals;
};

enum class Training : u8 { none, measure, add };

struct Params {
  AttentionParams call;
  const Instruction* score_mod;  ///< Each is null if absent. In a backward call this one gives the slope too.
  const Instruction* mask_mod;
  const Instruction* trainer;  ///< For the gradients of what `score_mod` captures.
  bool boolean_mask;
  bool packed;  ///< The operands have one type, not E4M3, and rows of whole, aligned quads.
  int slots;
  int parts;  ///< How many blocks share a tile's columns.

  int fold;  ///< Forward: a tile's rows are this many heads of each of its queries.

  bool keys_outside;  ///< Backward: the first `key_parts` parts then sum `grad_k`, and the others `grad_v`.
  bool shared_keys;
  int key_parts;
  Training training;
  ExactSums sums;
  /// `grad_mask` has the strides of the first of `sums`. Otherwise it is the caller's, and no two pairs share an
  /// element.
  bool sums_mask;
};
static_assert(sizeof(Params) <= 4096);

/// A launch's arguments are the one way to move host data that a graph captures by value.
struct UploadParams {
  Instruction instructions[kThreads];
  Instruction* to;
  int count;
};

/// Writes `ExactSums` to a grid, or zeros if they are null.
struct SettleParams {
  ExactSums sums;
  Grid to;
  i64 shape[4];
  i64 count;
  bool adds;
};

}  // namespace warpfit::kernels::simt
