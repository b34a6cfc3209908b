#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/sample/input.hpp"

namespace warpfit::ops {

/// The cells of a matrix where these rows and columns cross, counted row by row.
struct Grid {
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> columns;

  [[nodiscard]] std::int64_t cells() const { return std::ssize(rows) * std::ssize(columns); }
  [[nodiscard]] std::int64_t row_of(std::int64_t cell) const { return rows[cell / std::ssize(columns)]; }
  [[nodiscard]] std::int64_t column_of(std::int64_t cell) const { return columns[cell % std::ssize(columns)]; }
};

/// Up to `count` of the numbers below `end`, in order: one from each of as many equal stretches, the last included.
[[nodiscard]] std::vector<std::int64_t> spread(Random& random, std::int64_t end, std::int64_t count);

/// All of a small matrix, or a few thousand cells from all over a large one.
[[nodiscard]] Grid grid_over(Random& random, const Matrix& matrix);

/// A matrix for a kernel to write.
class SampleOutput {
 public:
  SampleOutput(SampleMemory& memory, const Placed& placed);

  [[nodiscard]] const Matrix& matrix() const { return placed_.matrix; }
  void fill_with_nan() const { memory_->fill_with_nan(block_); }
  /// The value in each cell. Waits for the stream.
  [[nodiscard]] std::vector<double> read(const Grid& grid, std::int64_t group = 0) const;

 private:
  const SampleMemory* memory_;
  Placed placed_;
  std::span<std::byte> block_;
};

}  // namespace warpfit::ops
