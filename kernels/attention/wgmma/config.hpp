#pragma once

#include "kernels/attention/params.hpp"
#include "kernels/gemm/config.hpp"

// The shapes of the wgmma attention kernels, and their shared memory. An operand's tile lies there in panels of 128
// swizzled bytes a row.
namespace warpfit::kernels {

constexpr int panels_of(int columns, Type type) { return ceil_div(columns * bytes_of(type), kRowBytes); }

/// Ends the shared memory: barriers, and what the producer tells the consumers.
inline constexpr int kMailboxBytes = 1024;

struct WgmmaForwardConfig {
  Type input = Type::bf16;
  Type output = Type::bf16;  ///< FP32 for partial results.
  int depth = 0;             ///< The head size, rounded up to whole instructions.
  int width = 0;             ///< The columns of V that a block takes.
  int consumers = 2;         ///< Warpgroups, of 64 queries each.
  int keys = 128;
  int page_rows = 0;  ///< Keys that one copy moves, if they are paged.
  int stages = 2;
  int q_stages = 1;
  bool q_in_registers = false;
  bool takes_turns = false;  ///< Warpgroups issue their products strictly one after another.

  [[nodiscard]] constexpr bool is_fp8() const { return input == Type::e4m3; }
  [[nodiscard]] constexpr int queries() const { return consumers * kMmaRows; }
  [[nodiscard]] constexpr int threads() const { return (consumers + 1) * kWarpgroup; }
  [[nodiscard]] constexpr Tiling tiling() const { return {queries(), keys, false}; }
  [[nodiscard]] constexpr int q_bytes() const { return panels_of(depth, input) * queries() * kRowBytes; }
  [[nodiscard]] constexpr int k_bytes() const { return panels_of(depth, input) * keys * kRowBytes; }
  [[nodiscard]] constexpr int v_bytes() const {
    return (is_fp8() ? width : panels_of(width, input) * keys) * kRowBytes;
  }
  [[nodiscard]] constexpr int k_offset() const { return q_stages * q_bytes(); }
  [[nodiscard]] constexpr int v_offset() const { return k_offset() + (stages * k_bytes()); }
  [[nodiscard]] constexpr int mailbox_offset() const { return v_offset() + (stages * v_bytes()); }
  [[nodiscard]] constexpr int shared_bytes() const { return mailbox_offset() + kMailboxBytes; }
};

/// A block holds a tile of each outer operand (k and v, or q and grad_out) and streams the two inner ones. In each pair
/// the first makes the scores, and the second the gradients by the probabilities.
struct WgmmaBackwardConfig {
  Type input = Type::bf16;
  Type output = Type::bf16;
  int first_depth = 0;  ///< The two head sizes, rounded up to whole instructions.
  int second_depth = 0;
  bool keys_outside = true;
  bool first_gradient = false;   ///< Of k, or of q.
  bool second_gradient = false;  ///< Of v.
  bool sums_grad_q = false;      ///< With the keys outside, and both gradients.
  bool trains = false;           ///< This is the pass that gives the mask and captured tensors their gradients.
  int inner = 64;
  int stages = 2;
  int outer_stages = 1;
  bool takes_turns = false;

  static constexpr int kConsumers = 2;
  static constexpr int kOuter = kConsumers * kMmaRows;

  [[nodiscard]] static constexpr int threads() { return (kConsumers + 1) * kWarpgroup; }
  [[nodiscard]] constexpr Tiling tiling() const {
    return keys_outside ? Tiling{inner, kOuter, true} : Tiling{kOuter, inner, false};
  }
  /// With one gradient, one inner operand is done with early, so each has a ring of its own.
  [[nodiscard]] constexpr bool has_two_rings() const { return first_gradient != second_gradient; }
  /// A warpgroup sums grad_q for half the queries, or else for half the columns.
  [[nodiscard]] constexpr bool halves_queries() const { return inner == kOuter; }
  [[nodiscard]] constexpr int sum_width() const {
    return panels_of(first_depth, input) * kMmaRows / (halves_queries() ? 1 : kConsumers);
  }
  [[nodiscard]] constexpr int first_row_bytes() const { return panels_of(first_depth, input) * kRowBytes; }
  [[nodiscard]] constexpr int second_row_bytes() const { return panels_of(second_depth, input) * kRowBytes; }
  [[nodiscard]] constexpr int outer_bytes() const {
    return kOuter * (first_row_bytes() + (first_gradient ? second_row_bytes() : 0));
  }
  [[nodiscard]] constexpr int inner_bytes() const { return inner * (first_row_bytes() + second_row_bytes()); }
  [[nodiscard]] constexpr int exchange_bytes() const { return sums_grad_q ? kOuter * inner * 2 : 0; }
  [[nodiscard]] constexpr int statistics_bytes() const { return keys_outside ? 2 * inner * 4 : 0; }
  [[nodiscard]] constexpr int inner_offset() const { return outer_stages * outer_bytes(); }
  [[nodiscard]] constexpr int exchange_offset() const { return inner_offset() + (stages * inner_bytes()); }
  [[nodiscard]] constexpr int sums_offset() const { return exchange_offset() + (2 * exchange_bytes()); }
  [[nodiscard]] constexpr int statistics_offset() const {
    return sums_offset() + (sums_grad_q ? kOuter * sum_width() * 4 : 0);
  }
  [[nodiscard]] constexpr int mailbox_offset() const { return statistics_offset() + (stages * statistics_bytes()); }
  [[nodiscard]] constexpr int shared_bytes() const { return mailbox_offset() + kMailboxBytes; }
};

/// The order of the jobs. A plane is one head of one sequence, or of all if they are packed. Planes come in sections
/// whose inner operands fit in L2, and within a section the longest tiles come first.
struct JobOrder {
  u32 jobs;
  u32 parts;  ///< Jobs for each tile: the splits, times the slices of V's columns.
  u32 tiles;  ///< Of a plane.
  u32 heads;
  u32 planes;
  u32 section;
  bool by_ticket;  ///< Jobs differ in length, so a block asks for each. `AttentionParams::ticket` starts at 0.
};

struct WgmmaAttentionParams {
  TensorMap q;
  TensorMap k;
  TensorMap v;
  TensorMap grad_out;
  TensorMap statistics;
  JobOrder order;
  AttentionParams call;
};

}  // namespace warpfit::kernels
