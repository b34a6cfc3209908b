#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/matrix.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::ops {

/// A validated view with the axes (batch, head, row, column). Those that the tensor lacks have size 1. An axis of
/// size 1 has stride 0, so any index into it broadcasts.
struct HeadGrid {
  void* data = nullptr;
  DType dtype = DType::fp32;
  std::array<std::int64_t, 4> shape{1, 1, 1, 1};
  std::array<std::int64_t, 4> strides{};

  [[nodiscard]] std::int64_t batch() const { return shape[0]; }
  [[nodiscard]] std::int64_t heads() const { return shape[1]; }
  [[nodiscard]] std::int64_t rows() const { return shape[2]; }
  [[nodiscard]] std::int64_t columns() const { return shape[3]; }
  [[nodiscard]] bool empty() const { return batch() == 0 || heads() == 0 || rows() == 0 || columns() == 0; }

  [[nodiscard]] std::int64_t offset(std::int64_t b, std::int64_t h, std::int64_t row, std::int64_t column) const {
    return b * strides[0] + h * strides[1] + row * strides[2] + column * strides[3];
  }
  [[nodiscard]] std::byte* address(std::int64_t b, std::int64_t h = 0, std::int64_t row = 0,
                                   std::int64_t column = 0) const {
    return static_cast<std::byte*>(data) + offset(b, h, row, column) * size_of(dtype);
  }
};

/// The tensor's last axis becomes `last_axis`.
[[nodiscard]] HeadGrid grid_of(const Tensor& tensor, int last_axis);

/// What holds for the matrix of every batch and head.
[[nodiscard]] Layout layout_of(const HeadGrid& grid);

}  // namespace warpfit::ops
