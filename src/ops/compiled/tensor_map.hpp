#pragma once

#include "kernels/parts/types.hpp"
#include "ops/matrix.hpp"

namespace warpfit::ops {

/// The alignment, in bytes, that the copy engine asks of an address and of the stride between rows.
inline constexpr int kTensorMapAlignment = 16;

/// Describes a row-major matrix, to be copied in boxes. Boxes 128 bytes wide are swizzled.
[[nodiscard]] kernels::TensorMap tensor_map(const Matrix& matrix, int box_rows, int box_columns);

}  // namespace warpfit::ops
