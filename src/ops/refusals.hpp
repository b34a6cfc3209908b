#pragma once

#include <string_view>

#include "ops/tensor.hpp"

// The errors for an argument of the wrong dtype or shape, in the same words for every operation.
namespace warpfit::ops {

[[noreturn]] void refuse_dtype(std::string_view name, DType dtype, std::string_view expected);
/// Refuses the rank instead, if no shape can have it.
[[noreturn]] void refuse_shape(std::string_view name, const Tensor& tensor, std::string_view expected);

/// Takes fp16, bf16 and fp32.
void require_floats(std::string_view name, const Tensor& tensor);
/// Takes int32 and int64.
void require_indices(std::string_view name, const Tensor& tensor);
void require_same_dtype(std::string_view name, DType dtype, std::string_view other_name, DType other);
/// The tensor's rank must have been checked.
void require_shape(std::string_view name, const Tensor& tensor, Shape expected);

}  // namespace warpfit::ops
