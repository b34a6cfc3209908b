#include "ops/matrix.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

constexpr std::uint8_t kBestAlignment = 16;

bool has_lines(std::int64_t lines, std::int64_t line_stride, std::int64_t length, std::int64_t step) {
  return (length <= 1 || step == 1) && (lines <= 1 || line_stride >= length);
}

}  // namespace

Layout layout_of(const Matrix& matrix) {
  const auto& [data, dtype, rows, columns, row_stride, column_stride] = matrix;
  Order order = Order::strided;
  std::int64_t line_stride = 1;
  if (has_lines(rows, row_stride, columns, column_stride)) {
    order = Order::row_major;
    line_stride = rows > 1 ? row_stride : 0;
  } else if (has_lines(columns, column_stride, rows, row_stride)) {
    order = Order::column_major;
    line_stride = column_stride;
  }
  const auto offsets = reinterpret_cast<std::uintptr_t>(data) | (line_stride * size_of(dtype)) | kBestAlignment;
  return {dtype, order, static_cast<std::uint8_t>(1U << std::countr_zero(offsets))};
}

OperandLayout layout_of(const ScaledMatrix& matrix) {
  const bool side_by_side = matrix.scaling == Scaling::block_1x128 &&
                            layout_of(matrix.scales) == Layout{DType::fp32, Order::column_major, kBestAlignment};
  return {layout_of(matrix.values), matrix.scaling, matrix.scales.dtype, side_by_side};
}

std::int64_t row_bucket(std::int64_t rows) {
  const auto octave = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(rows)));
  if (rows <= 128) return std::max<std::int64_t>(octave, 8);
  return round_up(rows, rows <= 1024 ? 64 : octave / 16);
}

std::string in_words(const Layout& layout) {
  std::string text(name_of(layout.dtype));
  if (layout.order == Order::strided) return text + " strided";
  if (layout.order == Order::column_major) text += " column-major";
  if (layout.alignment < kBestAlignment) text += fmt::format(" {}-byte aligned", layout.alignment);
  return text;
}

std::string in_words(const OperandLayout& layout) {
  constexpr std::array<std::string_view, 5> kScalings{"no", "128x128", "1x128", "per-row", "per-tensor"};
  if (!layout.quantized()) return in_words(layout.values);
  return fmt::format("{} with {} {} scales", in_words(layout.values), kScalings[static_cast<int>(layout.scaling)],
                     name_of(layout.scale_dtype));
}

}  // namespace warpfit::ops
