#pragma once

#include "kernels/attention/params.hpp"
#include "kernels/parts/tile_shape.hpp"

// The portable backward kernel. A block holds an outer tile, of keys or of queries, keeps its gradients in registers,
// and walks the other side's tiles. Each side has a `depth` operand (K or Q) and a `width` operand (V or grad_out).
namespace warpfit::kernels {

struct BackwardConfig {
  Features has{};
  Type type = Type::fp16;
  Type out = Type::fp16;  ///< FP32 if results are partial.
  int depth = 0;          ///< The head sizes, rounded up to whole steps of the tensor cores for each of a team.
  int width = 0;
  bool whole = false;  ///< They needed no rounding.
  bool keys_outside = true;
  bool grad_q = false;  ///< With keys outside, it is added to the sums of `BackwardParams`.
  bool grad_k = false;
  bool grad_v = false;
  bool trains = false;  ///< Hands gradients to the mask and to captured tensors.
  int outer = 0;
  int inner = 0;
  int warp_rows = 0;  ///< Of the outer tile.
  int chunk = 0;      ///< The inner rows whose scores a warp has at once.
  /// So many warps have the same rows, and share out the columns of large heads. They add up their dot products.
  int team = 1;
  int stages = 1;
  bool holds = false;  ///< The outer `width` operand stays in registers.

  [[nodiscard]] constexpr int warps() const { return outer / warp_rows * team; }
  [[nodiscard]] constexpr int threads() const { return warps() * kWarp; }
  [[nodiscard]] constexpr Tiling tiling() const {
    return keys_outside ? Tiling{inner, outer, true} : Tiling{outer, inner, false};
  }
  /// Whether it needs more than the probabilities.
  [[nodiscard]] constexpr bool differentiates() const { return grad_q || grad_k || trains; }
  [[nodiscard]] constexpr bool keeps_depth() const { return keys_outside ? grad_k : grad_q; }
  [[nodiscard]] constexpr bool adds_grad_q() const { return keys_outside && grad_q; }

  /// Rows of an odd number of sectors would be copied a sector at a time.
  [[nodiscard]] constexpr TileShape tile(int rows, int columns) const {
    return {type, rows, ceil_div(columns, 32) * 32};
  }
  [[nodiscard]] constexpr TileShape outer_depth() const { return tile(outer, depth); }
  [[nodiscard]] constexpr TileShape outer_width() const { return tile(outer, width); }
  [[nodiscard]] constexpr TileShape inner_depth() const { return tile(inner, depth); }
  [[nodiscard]] constexpr TileShape inner_width() const { return tile(inner, width); }
  /// The gradients by the scores, on their way to `grad_q`.
  [[nodiscard]] constexpr TileShape pairs() const { return {type, outer, inner}; }

  /// A warp adds to `grad_q` in pieces of this many queries and columns.
  [[nodiscard]] constexpr int piece_rows() const {
    return inner % 32 == 0 && inner * outer_depth().columns >= warps() * 32 * 32 ? 32 : 16;
  }
  [[nodiscard]] constexpr int piece_columns() const {
    return inner * outer_depth().columns >= warps() * 16 * 32 ? 32 : 16;
  }
  [[nodiscard]] constexpr int pieces() const {
    return inner / piece_rows() * (outer_depth().columns / piece_columns());
  }
  /// Whether the product for `grad_k` comes after that for `grad_q`, and hides its additions.
  [[nodiscard]] constexpr bool hides_additions() const {
    return adds_grad_q() && grad_k && stages == 2 && chunk == inner && pieces() == warps();
  }

  /// Without asynchronous copies, the next inner tile waits in registers if it takes few.
  [[nodiscard]] constexpr int waiting_registers() const {
    const int registers = (inner_depth().bytes() + inner_width().bytes()) / threads() / 4;
    return has.async_copy || registers > 24 ? 0 : registers;
  }

  // Shared memory, in order: the outer tile, the stages, the pairs, and what teams exchange. An operand that is held
  // passes through the start. A stage is the inner tile's operands, and with keys outside its shifts and means.
  [[nodiscard]] constexpr int outer_width_offset() const { return holds ? 0 : outer_depth().bytes(); }
  [[nodiscard]] constexpr int stages_offset() const {
    return outer_depth().bytes() + (holds || !differentiates() ? 0 : outer_width().bytes());
  }
  [[nodiscard]] constexpr int statistics_offset() const { return inner_depth().bytes() + inner_width().bytes(); }
  [[nodiscard]] constexpr int stage_bytes() const { return statistics_offset() + (keys_outside ? 8 * inner : 0); }
  [[nodiscard]] constexpr int pairs_offset() const { return stages_offset() + (stages * stage_bytes()); }
  [[nodiscard]] constexpr int exchange_offset() const { return pairs_offset() + (adds_grad_q() ? pairs().bytes() : 0); }
  /// Of one warp's dot products of one kind.
  [[nodiscard]] constexpr int exchange_bytes() const { return team > 1 ? 4 * warp_rows * chunk : 0; }
  [[nodiscard]] constexpr int shared_bytes() const {
    const int bytes = exchange_offset() + (2 * warps() * exchange_bytes());
    return holds && outer_width().bytes() > bytes ? outer_width().bytes() : bytes;
  }
};

/// A strip is the outer tiles of one head and one sequence, or all packed ones. Blocks take a section of strips at a
/// time, so that they share inner tiles through L2, and in it first those tiles that a causal mask leaves longest.
struct BackwardOrder {
  u32 heads;
  u32 strips;
  u32 tiles;  ///< In a strip.
  u32 section;
};

struct MmaBackwardParams {
  AttentionParams attention;
  BackwardOrder order;
};

}  // namespace warpfit::kernels
