#include "ops/attention/sample/grids.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <numeric>

#include "ops/attention/cpu/tile.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

// A grid is placed as a matrix that has the rows of each head in turn.

/// The matrix's rows for each head.
std::int64_t pitch_of(const Layout& layout, const GridShape& shape) {
  return layout.order == Order::column_major ? round_up(shape[2], 16) : shape[2];
}

Placed place_heads(const Layout& layout, const GridShape& shape) {
  // In floating point, because the largest sizes would overflow. They are then refused as too large.
  const double all_rows = static_cast<double>(shape[0] * shape[1]) * static_cast<double>(pitch_of(layout, shape));
  const auto rows = static_cast<std::int64_t>(std::min(all_rows, 2.0 * kMostSampleBytes));
  if (layout == gapless(layout.dtype)) return {{nullptr, layout.dtype, rows, shape[3], shape[3], 1}};
  return place(layout, rows, shape[3]);
}

HeadGrid grid_on(const Matrix& matrix, const GridShape& shape, std::int64_t pitch) {
  const std::int64_t head = pitch * matrix.row_stride;
  HeadGrid grid{matrix.data, matrix.dtype, shape, {shape[1] * head, head, matrix.row_stride, matrix.column_stride}};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape.at(axis) == 1) grid.strides.at(axis) = 0;
  }
  return grid;
}

void store(DType dtype, float value, std::byte* element) {
  if (dtype == DType::int32 || dtype == DType::boolean) {
    const auto whole = static_cast<std::int32_t>(value);
    std::memcpy(element, &whole, size_of(dtype));
  } else {
    encode(dtype, value, element);
  }
}

}  // namespace

TwinGrids GridMaker::drawn(const Layout& layout, const GridShape& shape, const Draw& draw, int copies) {
  const int size = size_of(layout.dtype);
  std::vector<std::byte> pattern(std::min<std::size_t>(kPatternPeriod * size, place_heads(layout, shape).bytes()));
  for (std::size_t offset = 0; offset < pattern.size(); offset += size) store(layout.dtype, draw(), &pattern[offset]);
  return repeating(layout, shape, pattern, copies);
}

TwinGrids GridMaker::repeating(const Layout& layout, const GridShape& shape, std::span<const std::byte> pattern,
                               int copies) {
  Placed placed = place_heads(layout, shape);
  memory_->fill(placed.allocate(*memory_, copies), pattern);
  const HeadGrid tested = grid_on(placed.matrix, shape, pitch_of(layout, shape));

  const int size = size_of(layout.dtype);
  HeadGrid reference = tested;
  for (std::int64_t& stride : reference.strides) stride %= std::ssize(pattern) / size;
  const std::int64_t last = placed.first + reference.offset(shape[0] - 1, shape[1] - 1, shape[2] - 1, shape[3] - 1);
  const std::span<std::byte> block = host_.allocate((last + 1) * size);
  host_.fill(block, pattern);
  reference.data = &block[placed.first * size];
  return {tested, reference, placed.bytes()};
}

void GridMaker::copy_rows(const HeadGrid& from, const HeadGrid& to, const RowPlace& first, std::int64_t count) const {
  const std::int64_t columns = to.columns();
  std::vector<double> values(count * columns);
  for (std::int64_t i = 0; i < count; ++i) {
    cpu::read_row(from, first.batch, first.head, first.row + i, 0, std::span(values).subspan(i * columns, columns));
  }
  // The rows lie in one piece of memory, unless each column does.
  const bool by_columns = to.strides[3] > to.strides[2] && to.rows() > 1;
  const std::int64_t width = by_columns ? 1 : columns;
  const int size = size_of(to.dtype);
  std::vector<std::byte> bytes((to.offset(0, 0, count - 1, width - 1) + 1) * size);
  for (std::int64_t column = 0; column < columns; column += width) {
    for (std::int64_t cell = 0; cell < count * width; ++cell) {
      const auto [i, j] = std::div(cell, width);
      encode(to.dtype, static_cast<float>(values[i * columns + column + j]), &bytes[to.offset(0, 0, i, j) * size]);
    }
    memory_->fill({to.address(first.batch, first.head, first.row, column), bytes.size()}, bytes);
  }
}

ReferenceGrid::ReferenceGrid(const GridShape& shape) : memory_(nullptr, std::free) {
  Placed placed = place_heads(gapless(DType::fp32), shape);
  memory_.reset(std::calloc(placed.bytes(), 1));  // NOLINT(*-no-malloc): it alone leaves new pages untouched.
  if (!memory_) throw std::bad_alloc();
  placed.matrix.data = memory_.get();
  grid_ = grid_on(placed.matrix, shape, shape[2]);
}

ResultGrid::ResultGrid(SampleMemory& memory, const Layout& layout, const GridShape& shape)
    : pitch_(pitch_of(layout, shape)),
      output_(memory, place_heads(layout, shape)),
      grid_(grid_on(output_.matrix(), shape, pitch_)) {}

std::vector<double> ResultGrid::read(std::span<const RowPlace> rows) const {
  Grid cells{.columns = std::vector<std::int64_t>(grid_.columns())};
  std::iota(cells.columns.begin(), cells.columns.end(), 0);
  for (const auto& [batch, head, row] : rows) cells.rows.push_back((batch * grid_.heads() + head) * pitch_ + row);
  return output_.read(cells);
}

}  // namespace warpfit::ops
