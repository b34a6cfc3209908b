#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/matrix.hpp"
#include "ops/sample/memory.hpp"

namespace warpfit::ops {

/// `size` if it is not much more than `least`; otherwise `least`, which is whole blocks, and the same partial block.
/// Candidates may count on the remainder of a size.
[[nodiscard]] constexpr std::int64_t probe_size(std::int64_t size, std::int64_t least) {
  return size <= least ? size : least + size % kScaleBlock;
}

/// Where a made-up matrix lies in a block of memory.
struct Placed {
  Matrix matrix;
  std::int64_t first = 0;  ///< Elements before it in the block.
  std::int64_t groups = 1;

  [[nodiscard]] std::int64_t index_of(std::int64_t row, std::int64_t column, std::int64_t group = 0) const {
    return first + group * matrix.group_stride + row * matrix.row_stride + column * matrix.column_stride;
  }
  /// Of the block: a multiple of a workspace's alignment, so that copies can follow each other.
  [[nodiscard]] std::size_t bytes() const;
  /// Allocates this many blocks in a row, and points the matrix into the first.
  std::span<std::byte> allocate(SampleMemory& memory, int copies = 1);
};

/// Of a quantised weight as checkpoints have it.
[[nodiscard]] inline OperandLayout usual_layout(Format format) {
  const FormatParts parts = parts_of(format);
  const std::uint8_t scale_alignment = is_microscaled(parts.scaling) ? 16 : 0;
  return {{parts.values, Order::row_major, 16}, parts.scaling, parts.scales, false, scale_alignment};
}

/// As dense as it can be with exactly that layout.
[[nodiscard]] Placed place(const Layout& layout, std::int64_t rows, std::int64_t columns);
/// That many such matrices, one after another.
[[nodiscard]] Placed stacked(Placed placed, std::int64_t groups);
/// The scales of a quantised matrix that stands for one of that size.
[[nodiscard]] Placed place_scales(const OperandLayout& layout, std::int64_t rows, std::int64_t columns);

/// The row of scales that serves a row of values.
[[nodiscard]] constexpr std::int64_t scale_row(Scaling scaling, std::int64_t row) {
  return scaling == Scaling::block_128x128 ? row / kScaleBlock : row;
}

/// An `e2m1x2` is taken as the number that its byte is.
[[nodiscard]] double decode(DType dtype, const std::byte* element);
/// Rounds to nearest, or for E8M0 up.
void encode(DType dtype, float value, std::byte* element);

}  // namespace warpfit::ops
