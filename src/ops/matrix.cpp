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

Matrix of_group(Matrix matrix, std::int64_t group) {
  const std::int64_t offset = group * matrix.group_stride * size_of(matrix.dtype);
  if (matrix.data) matrix.data = static_cast<char*>(matrix.data) + offset;
  matrix.group_stride = 0;
  return matrix;
}

ScaledMatrix of_group(const ScaledMatrix& matrix, std::int64_t group) {
  return {of_group(matrix.values, group), of_group(matrix.scales, group), matrix.scaling,
          of_group(matrix.global_scale, group)};
}

Layout layout_of(const Matrix& matrix) {
  const auto& [data, dtype, rows, columns, row_stride, column_stride, group_stride] = matrix;
  Order order = Order::strided;
  std::int64_t line_stride = 1;
  if (has_lines(rows, row_stride, columns, column_stride)) {
    order = Order::row_major;
    line_stride = rows > 1 ? row_stride : 0;
  } else if (has_lines(columns, column_stride, rows, row_stride)) {
    order = Order::column_major;
    line_stride = column_stride;
  }
  const auto offsets =
      reinterpret_cast<std::uintptr_t>(data) | ((line_stride | group_stride) * size_of(dtype)) | kBestAlignment;
  return {dtype, order, static_cast<std::uint8_t>(1U << std::countr_zero(offsets))};
}

OperandLayout layout_of(const ScaledMatrix& matrix) {
  const bool side_by_side = matrix.scaling == Scaling::block_1x128 &&
                            layout_of(matrix.scales) == Layout{DType::fp32, Order::column_major, kBestAlignment};
  OperandLayout layout{layout_of(matrix.values), matrix.scaling, matrix.scales.dtype, side_by_side};
  if (layout.microscaled()) {
    const Layout scales = layout_of(matrix.scales);
    if (scales.order == Order::row_major) layout.scale_alignment = scales.alignment;
  }
  return layout;
}

double bytes_per_value(const OperandLayout& layout) {
  return (1.0 * size_of(layout.values.dtype) / values_per_element(layout.values.dtype)) +
         (layout.microscaled() ? 1.0 / block_columns(layout.scaling) : 0);
}

std::int64_t row_bucket(std::int64_t rows) {
  const std::int64_t octave = power_of_two(rows);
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
  constexpr std::array<std::string_view, 7> kScalings{"no",         "128x128", "1x128", "per-row",
                                                      "per-tensor", "1x32",    "1x16"};
  if (!layout.quantized()) return in_words(layout.values);
  std::string text = fmt::format("{} with {} {} scales", in_words(layout.values),
                                 kScalings[static_cast<int>(layout.scaling)], name_of(layout.scale_dtype));
  if (!layout.microscaled()) return text;
  if (layout.scale_alignment == 0) {
    text += " strided";
  } else if (layout.scale_alignment < kBestAlignment) {
    text += fmt::format(" {}-byte aligned", layout.scale_alignment);
  }
  return fmt::format("{} ({})", parts_of(layout.format()).name, text);
}

}  // namespace warpfit::ops
