#pragma once

#include <bit>
#include <optional>

#include "kernels/built_in/quad.hpp"
#include "ops/matrix.hpp"

// Matrices as the built-in kernels take them.
namespace warpfit::ops {

[[nodiscard]] inline kernels::TypedView typed_view(const Matrix& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride, static_cast<kernels::Type>(matrix.dtype)};
}

[[nodiscard]] inline kernels::TypedView typed_view(const std::optional<Matrix>& matrix) {
  return matrix ? typed_view(*matrix) : kernels::TypedView{};
}

[[nodiscard]] inline kernels::ScaledView scaled_view(const ScaledMatrix& matrix) {
  const int row_shift = matrix.scaling == Scaling::block_128x128 ? std::countr_zero(unsigned{kScaleBlock}) : 0;
  return {typed_view(matrix.values), typed_view(matrix.scales), row_shift};
}

}  // namespace warpfit::ops
