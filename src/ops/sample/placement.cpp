#include "ops/sample/placement.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/built_in/numbers.hpp"
#include "ops/tensor.hpp"
#include "warpfit/workspace.hpp"

namespace warpfit::ops {

std::size_t Placed::bytes() const {
  // In floating point, because the largest sizes would overflow. They are then refused as too large.
  const auto reach = [](std::int64_t size, std::int64_t stride) {
    return static_cast<double>(std::max<std::int64_t>(size - 1, 0)) * static_cast<double>(stride);
  };
  const double elements = static_cast<double>(first + 1) + reach(matrix.rows, matrix.row_stride) +
                          reach(matrix.columns, matrix.column_stride) + reach(groups, matrix.group_stride);
  const double bytes = std::min(elements * size_of(matrix.dtype), 2.0 * kMostSampleBytes);
  return round_up(static_cast<std::int64_t>(bytes), kWorkspaceAlignment);
}

std::span<std::byte> Placed::allocate(SampleMemory& memory, int copies) {
  const std::span<std::byte> block = memory.allocate(bytes() * copies);
  matrix.data = &block[first * size_of(matrix.dtype)];
  return block;
}

Placed place(const Layout& layout, std::int64_t rows, std::int64_t columns) {
  const std::int64_t aligned = std::max(layout.alignment / size_of(layout.dtype), 1);
  Matrix matrix{nullptr, layout.dtype, rows, columns, 1, 1};
  if (layout.order == Order::row_major) {
    // A lone row has the stride that real calls give it.
    matrix.row_stride = round_up(std::max<std::int64_t>(columns, 1), rows > 1 ? aligned : 16);
  } else if (layout.order == Order::column_major) {
    matrix.column_stride = round_up(std::max<std::int64_t>(rows, 2), aligned);
  } else {
    // A lone line is strided only if it repeats one element.
    if (columns > 1) matrix.column_stride = rows > 1 ? 2 : 0;
    matrix.row_stride = columns > 1 ? 2 * columns : 0;
  }
  return {matrix, layout_of(matrix).alignment > layout.alignment ? aligned : 0};
}

Placed stacked(Placed placed, std::int64_t groups) {
  if (groups > 1) placed.matrix.group_stride = static_cast<std::int64_t>(placed.bytes()) / size_of(placed.matrix.dtype);
  placed.groups = groups;
  return placed;
}

Placed place_scales(const OperandLayout& layout, std::int64_t rows, std::int64_t columns) {
  const std::int64_t down = scale_row(layout.scaling, rows - 1) + 1;
  const std::int64_t across = divide_up(columns, block_columns(layout.scaling));
  if (layout.microscaled()) {
    const Order order = layout.scale_alignment > 0 ? Order::row_major : Order::strided;
    return place({layout.scale_dtype, order, layout.scale_alignment}, down, across);
  }
  if (layout.scales_side_by_side) return place({DType::fp32, Order::column_major, 16}, down, across);
  Matrix scales{nullptr, layout.scale_dtype, down, across, across, 1};
  if (layout.scaling == Scaling::per_row || layout.scaling == Scaling::per_tensor) {
    scales.row_stride = layout.scaling == Scaling::per_row ? 1 : 0;
    scales.column_stride = 0;
  }
  return {scales};
}

double decode(DType dtype, const std::byte* element) {
  const auto load = [&]<class Bits>(Bits bits) {
    std::memcpy(&bits, element, sizeof(Bits));
    return bits;
  };
  switch (dtype) {
    case DType::fp16:
      return kernels::from_fp16(load(std::uint16_t{}));
    case DType::bf16:
      return kernels::from_bf16(load(std::uint16_t{}));
    case DType::e4m3:
      return kernels::from_e4m3(load(std::uint8_t{}));
    case DType::e8m0:
      return kernels::from_e8m0(load(std::uint8_t{}));
    case DType::e2m1x2:
      return load(std::uint8_t{});
    default:
      return load(float{});
  }
}

void encode(DType dtype, float value, std::byte* element) {
  static_assert(std::endian::native == std::endian::little);
  auto bits = std::bit_cast<std::uint32_t>(value);
  if (dtype == DType::fp16) bits = kernels::to_fp16(value);
  if (dtype == DType::bf16) bits = kernels::to_bf16(value);
  if (dtype == DType::e4m3) bits = kernels::to_e4m3(value);
  if (dtype == DType::e8m0) bits = kernels::to_e8m0(value);
  if (dtype == DType::e2m1x2) bits = static_cast<std::uint32_t>(value);
  std::memcpy(element, &bits, std::min<std::size_t>(size_of(dtype), sizeof bits));
}

}  // namespace warpfit::ops
