#pragma once

#include "kernels/attention/params.hpp"
#include "kernels/parts/divisor.hpp"
#include "kernels/parts/tile_shape.hpp"

// The portable forward kernel, for prefill and for decoding. A block holds a tile of rows, each a query of one head,
// and walks tiles of keys. Its warps share out the rows and, where those are few, each tile's keys.
namespace warpfit::kernels {

struct ForwardConfig {
  Features has{};
  Type q = Type::fp16;  ///< In global memory.
  Type kv = Type::fp16;
  Type multiplied = Type::fp16;
  Type out = Type::fp16;  ///< FP32 if results are partial.
  int depth = 0;          ///< The head size, rounded up to whole steps of the tensor cores.
  int width = 0;          ///< The columns of V that a block takes. Other blocks take the rest.
  int rows = 0;
  int keys = 0;
  int warp_rows = 0;
  int warp_keys = 0;
  /// With 1, K is loaded while V is read and V while K is. With more, both are loaded that many tiles less one ahead.
  int stages = 1;
  int fold = 1;  ///< Row r is query r / fold, of the block's head r % fold. It divides the group.
  bool holds_q = false;
  bool paged = false;
  int head_size = 0;  ///< Where these three are 0, the launch tells them.
  int value_size = 0;
  int page_size = 0;

  [[nodiscard]] constexpr int row_warps() const { return rows / warp_rows; }
  [[nodiscard]] constexpr int key_warps() const { return keys / warp_keys; }
  [[nodiscard]] constexpr int threads() const { return row_warps() * key_warps() * kWarp; }
  [[nodiscard]] constexpr bool partial() const { return out == Type::fp32; }
  [[nodiscard]] constexpr Tiling tiling() const { return {rows / fold, keys}; }
  /// Otherwise a stage waits in registers, and there are at most two.
  [[nodiscard]] constexpr bool copies_async() const { return has.async_copy && kv == multiplied; }

  /// Of the second product. Any type will do for the weights, and E4M3 is quickest decoded to fp16.
  [[nodiscard]] constexpr Type weighed() const { return kv == multiplied ? kv : Type::fp16; }

  /// Rows of an odd number of sectors would be copied a sector at a time.
  static constexpr TileShape tile(Type type, int height, int columns) {
    return {type, height, ceil_div(columns, 32) * 32};
  }
  [[nodiscard]] constexpr TileShape q_tile() const { return tile(multiplied, rows, depth); }
  [[nodiscard]] constexpr TileShape k_tile() const { return tile(multiplied, keys, depth); }
  [[nodiscard]] constexpr TileShape v_tile() const { return tile(weighed(), keys, width); }

  // Shared memory, in order: buffers of K and V; Q. If warps hold Q, it passes through the room that is filled last. In
  // the end, warps that shared out keys hand over their sums from the start on.
  [[nodiscard]] constexpr int buffers() const { return copies_async() ? stages : 1; }
  [[nodiscard]] constexpr int buffer_bytes() const { return k_tile().bytes() + v_tile().bytes(); }
  [[nodiscard]] constexpr int q_offset() const {
    if (!holds_q) return buffers() * buffer_bytes();
    if (!copies_async()) return 0;
    return stages == 1 ? k_tile().bytes() : (stages - 1) * buffer_bytes();
  }
  /// A vector of sums for each lane, line and 16 columns, and one for the softmax.
  [[nodiscard]] constexpr int handover_bytes() const {
    return warp_rows / 8 * ((width / 16) + 1) * kWarp * kVectorBytes;
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    const auto larger = [](int first, int second) { return first > second ? first : second; };
    return larger(larger(buffers() * buffer_bytes(), q_offset() + q_tile().bytes()),
                  (key_warps() - 1) * row_warps() * handover_bytes());
  }
};

/// A strip is the tiles of rows of one sequence, or of all packed ones, for `fold` heads. Blocks take a section of
/// strips at a time, so that its keys stay in L2, and in it the last tiles first, which under a causal mask are the
/// longest.
struct ForwardOrder {
  Divisor slices;  ///< Of V's columns.
  Divisor splits;
  Divisor head_blocks;
  Divisor group;
  Divisor section;         ///< In strips.
  Divisor short_section;   ///< The one that runs first.
  Divisor section_blocks;  ///< Of one slice.
  u32 strips;
  u32 blocks;

  /// `tiles` are those of a strip.
  static constexpr ForwardOrder of(const AttentionParams& p, int fold, i64 strips, i64 tiles, i64 slices, i64 section) {
    return {Divisor::of(slices),
            Divisor::of(p.splits),
            Divisor::of(p.heads / fold),
            Divisor::of(p.group),
            Divisor::of(section),
            Divisor::of(((strips - 1) % section) + 1),
            Divisor::of(section * tiles * p.splits),
            static_cast<u32>(strips),
            static_cast<u32>(strips * tiles * p.splits * slices)};
  }
};

struct ForwardParams {
  AttentionParams attention;
  ForwardOrder order;
};

}  // namespace warpfit::kernels
