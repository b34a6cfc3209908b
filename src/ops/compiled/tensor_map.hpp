#pragma once

#include <cstdint>
#include <span>

#include "kernels/parts/types.hpp"
#include "ops/matrix.hpp"

namespace warpfit::ops {

/// The alignment, in bytes, that the copy engine asks of an address and of the stride between rows.
inline constexpr int kTensorMapAlignment = 16;

struct MapAxis {
  std::int64_t size = 0;
  std::int64_t stride_bytes = 0;
  int box = 1;
};

/// Describes a tensor of up to five axes, the contiguous one first, to be copied in boxes. Boxes 128 bytes wide are
/// swizzled if they may be.
[[nodiscard]] kernels::TensorMap tensor_map(void* data, DType dtype, std::span<const MapAxis> axes,
                                            bool may_swizzle = true);
/// For a row-major matrix.
[[nodiscard]] kernels::TensorMap tensor_map(const Matrix& matrix, int box_rows, int box_columns);

}  // namespace warpfit::ops
