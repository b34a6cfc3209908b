#include "ops/attention/cpu/tile.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <vector>

#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::cpu {
namespace {

using kernels::kQuad;
using Reals = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::Map<Reals, Eigen::Unaligned, Eigen::OuterStride<>> matrix(const Tile& tile) {
  return {tile.data, tile.rows, tile.columns, Eigen::OuterStride<>(tile.pitch)};
}

kernels::TypedView row_view(const HeadGrid& grid, std::int64_t b, std::int64_t h, std::int64_t row,
                            std::int64_t column) {
  return {grid.address(b, h, row, column), 0, grid.strides[3], type_of(grid.dtype)};
}

}  // namespace

void Tile::clear() const { std::fill_n(data, rows * pitch, 0.0); }

TileBuffer::TileBuffer(std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kPerLine = sizeof(Line) / sizeof(double);
  const std::int64_t lines = divide_up(columns, kPerLine);
  lines_ = std::make_unique<Line[]>(rows * lines);
  whole_ = {reinterpret_cast<double*>(lines_.get()), rows, columns, lines * kPerLine};
}

void set_to_dots(const Tile& out, const Tile& a, const Tile& b) {
  matrix(out).noalias() = matrix(a) * matrix(b).transpose();
}

void add_product(const Tile& out, const Tile& a, const Tile& b) { matrix(out).noalias() += matrix(a) * matrix(b); }

void add_transposed_product(const Tile& out, const Tile& a, const Tile& b) {
  matrix(out).noalias() += matrix(a).transpose() * matrix(b);
}

void exponentiate(std::span<double> row, double shift) {
  // Eigen's exponential of -inf is not 0, and subnormal numbers are slow.
  constexpr double kLowest = -200;
  constexpr double kNegligible = 1.5e-87;  // Just above exp(kLowest).
  for (double& value : row) value = value - shift < kLowest ? kLowest : value - shift;
  Eigen::Map<Eigen::ArrayXd> values(row.data(), std::ssize(row));
  values = values.exp();
  for (double& value : row) value = value < kNegligible ? 0 : value;
}

void read_row(const HeadGrid& grid, std::int64_t b, std::int64_t h, std::int64_t row, std::int64_t column,
              std::span<double> values) {
  const kernels::TypedView view = row_view(grid, b, h, row, column);
  for (std::int64_t i = 0; i < std::ssize(values); i += kQuad) {
    const kernels::Place place = kernels::place_at(0, i, std::ssize(values));
    const kernels::Quad quad = kernels::load(view, place);
    for (int lane = 0; lane < kQuad && lane < place.count; ++lane) values[i + lane] = quad.at[lane];
  }
}

void write_row(const HeadGrid& grid, std::int64_t b, std::int64_t h, std::int64_t row, std::span<const double> values,
               double factor) {
  const kernels::TypedView view = row_view(grid, b, h, row, 0);
  for (std::int64_t i = 0; i < std::ssize(values); i += kQuad) {
    const kernels::Place place = kernels::place_at(0, i, std::ssize(values));
    kernels::Quad quad{};
    for (int lane = 0; lane < place.count; ++lane) quad.at[lane] = static_cast<float>(values[i + lane] * factor);
    kernels::store_floats(view, place, quad);
  }
}

void fill(const HeadGrid& grid, double value) {
  if (grid.empty()) return;
  const std::vector<double> values(grid.columns(), value);
  for (std::int64_t b = 0; b < grid.batch(); ++b) {
    for (std::int64_t h = 0; h < grid.heads(); ++h) {
      for (std::int64_t row = 0; row < grid.rows(); ++row) write_row(grid, b, h, row, values);
    }
  }
}

double real_at(const HeadGrid& grid, std::int64_t b, std::int64_t h, std::int64_t row) {
  return kernels::load(row_view(grid, b, h, row, 0), kernels::place_at(0, 0, 1)).at[0];
}

std::int64_t integer_at(const HeadGrid& grid, std::int64_t b, std::int64_t h) {
  const std::byte* address = grid.address(b, h);
  return grid.dtype == DType::int32 ? kernels::read<std::int32_t>(address) : kernels::read<std::int64_t>(address);
}

}  // namespace warpfit::ops::cpu
