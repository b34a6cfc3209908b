#include "ops/refusals.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "warpfit/error.hpp"

namespace warpfit::ops {

void refuse_dtype(std::string_view name, DType dtype, std::string_view expected) {
  throw Error(ErrorKind::bad_type, fmt::format("{} has dtype {}; expected {}", name, name_of(dtype), expected));
}

void refuse_shape(std::string_view name, const Tensor& tensor, std::string_view expected) {
  if (tensor.rank < 0 || tensor.rank > kMaxRank) {
    throw Error(ErrorKind::bad_value, fmt::format("{} has rank {}; expected 0 to {}", name, tensor.rank, kMaxRank));
  }
  throw Error(ErrorKind::bad_value,
              fmt::format("{} has shape {}; expected {}", name, in_words(shape_of(tensor)), expected));
}

void require_floats(std::string_view name, const Tensor& tensor) {
  if (!is_float(tensor.dtype)) refuse_dtype(name, tensor.dtype, "fp16, bf16 or fp32");
}

void require_indices(std::string_view name, const Tensor& tensor) {
  if (tensor.dtype != DType::int32 && tensor.dtype != DType::int64) refuse_dtype(name, tensor.dtype, "int32 or int64");
}

void require_same_dtype(std::string_view name, DType dtype, std::string_view other_name, DType other) {
  if (dtype != other) refuse_dtype(name, dtype, fmt::format("that of {}, {}", other_name, name_of(other)));
}

void require_shape(std::string_view name, const Tensor& tensor, Shape expected) {
  if (!std::ranges::equal(shape_of(tensor), expected)) refuse_shape(name, tensor, in_words(expected));
}

}  // namespace warpfit::ops
