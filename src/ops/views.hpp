#pragma once

#include <bit>
#include <optional>

#include "kernels/built_in/scaled.hpp"
#include "ops/matrix.hpp"

// Matrices as kernels take them.
namespace warpfit::ops {

[[nodiscard]] constexpr kernels::Type type_of(DType dtype) { return static_cast<kernels::Type>(dtype); }

[[nodiscard]] inline kernels::View view_of(const Matrix& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride, matrix.group_stride};
}

[[nodiscard]] inline kernels::Scales scales_of(const ScaledMatrix& matrix) {
  return {view_of(matrix.scales),
          matrix.scaling == Scaling::block_128x128 ? std::countr_zero(unsigned{kScaleBlock}) : 0};
}

[[nodiscard]] inline kernels::TypedView typed_view(const Matrix& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride, type_of(matrix.dtype), matrix.group_stride};
}

[[nodiscard]] inline kernels::TypedView typed_view(const std::optional<Matrix>& matrix) {
  return matrix ? typed_view(*matrix) : kernels::TypedView{};
}

[[nodiscard]] inline kernels::ScaledView scaled_view(const ScaledMatrix& matrix) {
  return {typed_view(matrix.values), typed_view(matrix.scales), scales_of(matrix).row_shift,
          std::countr_zero(static_cast<unsigned>(block_columns(matrix.scaling))), typed_view(matrix.global_scale)};
}

}  // namespace warpfit::ops
