#include "ops/sample/output.hpp"

#include <algorithm>

namespace warpfit::ops {
namespace {

constexpr std::int64_t kMostCellsOfAWhole = std::int64_t{1} << 18;
constexpr std::int64_t kSpreadLines = 64;
/// A copy of this much takes about as long as starting another.
constexpr std::int64_t kWindowBytes = std::int64_t{1} << 17;

}  // namespace

std::vector<std::int64_t> spread(Random& random, std::int64_t end, std::int64_t count) {
  std::vector<std::int64_t> numbers(std::min(end, count));
  for (std::int64_t i = 0, stretches = std::ssize(numbers); i < stretches; ++i) {
    const std::int64_t first = i * end / stretches;
    numbers[i] = i == stretches - 1 ? end - 1 : first + random.below((i + 1) * end / stretches - first);
  }
  return numbers;
}

Grid grid_over(Random& random, const Matrix& matrix) {
  const bool whole = matrix.rows * matrix.columns <= kMostCellsOfAWhole;
  Grid grid{spread(random, matrix.rows, whole ? matrix.rows : kSpreadLines), {}};
  grid.columns =
      spread(random, matrix.columns, whole ? matrix.columns : kSpreadLines * kSpreadLines / std::ssize(grid.rows));
  return grid;
}

SampleOutput::SampleOutput(SampleMemory& memory, const Placed& placed)
    : memory_(&memory), placed_(placed), block_(placed_.allocate(memory)) {}

std::vector<double> SampleOutput::read(const Grid& grid, std::int64_t group) const {
  const Matrix& matrix = placed_.matrix;
  const std::int64_t width = std::ssize(grid.columns);
  std::vector<double> values(grid.cells());
  std::vector<std::byte> window;
  std::int64_t start = 0;
  const auto fetch = [&](std::int64_t i, std::int64_t j) {
    const std::int64_t offset = placed_.index_of(grid.rows[i], grid.columns[j], group) * size_of(matrix.dtype);
    if (offset < start || offset >= start + std::ssize(window)) {
      start = offset / kWindowBytes * kWindowBytes;
      window.resize(std::min(kWindowBytes, std::ssize(block_) - start));
      memory_->read(&block_[start], window);
    }
    values[i * width + j] = decode(matrix.dtype, &window[offset - start]);
  };
  // In the order of memory, so that each window is copied once.
  const bool by_rows = matrix.row_stride >= matrix.column_stride;
  const std::int64_t height = std::ssize(grid.rows);
  for (std::int64_t line = 0; line < (by_rows ? height : width); ++line) {
    for (std::int64_t along = 0; along < (by_rows ? width : height); ++along) {
      fetch(by_rows ? line : along, by_rows ? along : line);
    }
  }
  return values;
}

}  // namespace warpfit::ops
