#include "ops/tensor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "warpfit/error.hpp"

namespace warpfit {

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::fp32:
      return "fp32";
    case DType::fp16:
      return "fp16";
    case DType::bf16:
      return "bf16";
    case DType::e4m3:
      return "e4m3";
    case DType::e8m0:
      return "e8m0";
    case DType::int32:
      return "int32";
    case DType::int64:
      return "int64";
    case DType::boolean:
      return "bool";
    case DType::e2m1x2:
      return "e2m1x2";
  }
  return "unknown";
}

Tensor Tensor::contiguous(const void* data, DType dtype, std::initializer_list<std::int64_t> shape, int device) {
  if (shape.size() > kMaxRank) {
    throw Error(ErrorKind::bad_value, fmt::format("shape has rank {}; expected at most {}", shape.size(), kMaxRank));
  }
  Tensor tensor{const_cast<void*>(data), dtype, device, static_cast<int>(shape.size())};
  std::ranges::copy(shape, tensor.shape.begin());
  std::uint64_t stride = 1;  // Unsigned, so that absurd sizes wrap here and are refused by name where they are used.
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.strides[axis] = static_cast<std::int64_t>(stride);
    stride *= std::max<std::int64_t>(tensor.shape[axis], 1);
  }
  return tensor;
}

namespace ops {

std::int64_t rows_of(const Tensor& tensor) {
  std::int64_t rows = 1;
  for (int axis = 0; axis < tensor.rank - 1; ++axis) rows *= tensor.shape[axis];
  return rows;
}

bool is_empty(const Tensor& tensor) {
  return std::ranges::any_of(shape_of(tensor), [](std::int64_t size) { return size == 0; });
}

Tensor with_columns(Tensor tensor, std::int64_t columns) {
  tensor.shape[tensor.rank - 1] = columns;
  return tensor;
}

Tensor transposed(Tensor tensor) {
  std::swap(tensor.shape[tensor.rank - 2], tensor.shape[tensor.rank - 1]);
  std::swap(tensor.strides[tensor.rank - 2], tensor.strides[tensor.rank - 1]);
  return tensor;
}

std::string in_words(Shape shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace ops
}  // namespace warpfit
