#pragma once

#include "kernels/parts/types.hpp"

namespace warpfit::kernels {

/// A row-major tile in shared memory, which starts on a multiple of 128 bytes. A row is a multiple of 32 bytes.
struct TileShape {
  Type type = Type::fp16;
  int rows = 0;
  int columns = 0;

  [[nodiscard]] constexpr int row_bytes() const { return columns * bytes_of(type); }
  [[nodiscard]] constexpr int bytes() const { return rows * row_bytes(); }
  /// The swizzle moves vectors within runs of this many bytes.
  [[nodiscard]] constexpr int span() const { return row_bytes() % 128 == 0 ? 128 : row_bytes() & -row_bytes(); }
  /// Is XORed with a byte's place in its row, so that eight rows of one vector cover all banks. It repeats every eight.
  [[nodiscard]] constexpr u32 swizzle(u32 row) const {
    return row / (128 / span()) % (span() / kVectorBytes) * kVectorBytes;
  }
  [[nodiscard]] constexpr u32 offset(u32 row, u32 byte) const { return (row * row_bytes()) + (byte ^ swizzle(row)); }
};

}  // namespace warpfit::kernels
