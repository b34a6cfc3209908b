#include "ops/temporary.hpp"

#include <cstdint>

#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

std::int64_t pitch_of(const Tensor& tensor) { return round_up(columns_of(tensor), 16 / size_of(tensor.dtype)); }

Tensor dense_like(Tensor tensor, DType dtype) {
  tensor.dtype = dtype;
  tensor.strides[tensor.rank - 1] = 1;
  std::int64_t stride = pitch_of(tensor);
  for (int axis = tensor.rank - 2; axis >= 0; --axis) {
    tensor.strides[axis] = stride;
    stride *= tensor.shape[axis];
  }
  return tensor;
}

}  // namespace

Temporary::Temporary(const Tensor& like, DType dtype, Stream stream)
    : tensor_(dense_like(like, dtype)),
      scratch_(static_cast<std::size_t>(rows_of(tensor_) * pitch_of(tensor_)) * size_of(dtype), like.device, stream) {
  tensor_.data = scratch_.data();
}

}  // namespace warpfit::ops
