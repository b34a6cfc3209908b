#include "ops/compiled/tensor_map.hpp"

#include <array>
#include <bit>

#include "hardware/driver.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {

kernels::TensorMap tensor_map(const Matrix& matrix, int box_rows, int box_columns) {
  const std::int64_t bytes = size_of(matrix.dtype);
  // A lone row's stride is never used, and may be anything.
  const std::int64_t pitch =
      matrix.rows > 1 ? matrix.row_stride * bytes : round_up(matrix.columns * bytes, kTensorMapAlignment);
  const std::array shape{static_cast<cuuint64_t>(matrix.columns), static_cast<cuuint64_t>(matrix.rows)};
  const std::array strides{static_cast<cuuint64_t>(pitch)};
  const std::array box{static_cast<cuuint32_t>(box_columns), static_cast<cuuint32_t>(box_rows)};
  constexpr std::array kTypesBySize{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                    CU_TENSOR_MAP_DATA_TYPE_UINT32};
  constexpr std::array<cuuint32_t, 2> kEveryElement{1, 1};
  CUtensorMap map;
  hardware::check(hardware::driver().cuTensorMapEncodeTiled(
                      &map, kTypesBySize[bytes / 2], 2, matrix.data, shape.data(), strides.data(), box.data(),
                      kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                      box_columns * bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                  "describing a matrix to the copy engine");
  return std::bit_cast<kernels::TensorMap>(map);
}

}  // namespace warpfit::ops
