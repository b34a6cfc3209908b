#pragma once

#include <bit>

#include "kernels/parts/types.hpp"
#include "ops/matrix.hpp"

// The host's values, as device code takes them.
namespace warpfit::ops {

[[nodiscard]] constexpr kernels::Type type_of(DType dtype) { return static_cast<kernels::Type>(dtype); }

[[nodiscard]] inline kernels::View view_of(const Matrix& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

[[nodiscard]] inline kernels::Scales scales_of(const ScaledMatrix& matrix) {
  return {view_of(matrix.scales),
          matrix.scaling == Scaling::block_128x128 ? std::countr_zero(unsigned{kScaleBlock}) : 0};
}

[[nodiscard]] inline Matrix transposed(const Matrix& m) {
  return {m.data, m.dtype, m.columns, m.rows, m.column_stride, m.row_stride};
}

}  // namespace warpfit::ops
