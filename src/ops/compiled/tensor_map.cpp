#include "ops/compiled/tensor_map.hpp"

#include <array>
#include <bit>

#include "hardware/driver.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {

kernels::TensorMap tensor_map(void* data, DType dtype, std::span<const MapAxis> axes, bool may_swizzle) {
  std::array<cuuint64_t, 5> shape{};
  std::array<cuuint64_t, 5> strides{};
  std::array<cuuint32_t, 5> box{};
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    shape.at(axis) = axes[axis].size;
    strides.at(axis) = axes[axis].stride_bytes;
    box.at(axis) = axes[axis].box;
  }
  constexpr std::array kTypesBySize{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                    CU_TENSOR_MAP_DATA_TYPE_UINT32};
  constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
  const int bytes = size_of(dtype);
  CUtensorMap map;
  hardware::check(
      hardware::driver().cuTensorMapEncodeTiled(
          &map, kTypesBySize[bytes / 2], axes.size(), data, shape.data(), &strides[1], box.data(), kEveryElement.data(),
          CU_TENSOR_MAP_INTERLEAVE_NONE,
          may_swizzle && axes[0].box * bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describing a tensor to the copy engine");
  return std::bit_cast<kernels::TensorMap>(map);
}

kernels::TensorMap tensor_map(const Matrix& matrix, int box_rows, int box_columns) {
  const std::int64_t bytes = size_of(matrix.dtype);
  // A lone row's stride is never used, and may be anything.
  const std::int64_t pitch =
      matrix.rows > 1 ? matrix.row_stride * bytes : round_up(matrix.columns * bytes, kTensorMapAlignment);
  return tensor_map(matrix.data, matrix.dtype,
                    std::array{MapAxis{matrix.columns, bytes, box_columns}, MapAxis{matrix.rows, pitch, box_rows}});
}

}  // namespace warpfit::ops
