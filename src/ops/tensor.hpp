#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>

#include "kernels/parts/types.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::ops {

using Shape = std::span<const std::int64_t>;

[[nodiscard]] constexpr std::int64_t divide_up(std::int64_t value, std::int64_t step) {
  return kernels::ceil_div(value, step);
}
[[nodiscard]] constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return divide_up(value, step) * step;
}

/// The least that is no smaller than `value`.
[[nodiscard]] constexpr std::int64_t power_of_two(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

[[nodiscard]] constexpr bool is_float(DType dtype) {
  return dtype == DType::fp32 || dtype == DType::fp16 || dtype == DType::bf16;
}

[[nodiscard]] inline Shape shape_of(const Tensor& tensor) {
  return {tensor.shape.data(), static_cast<std::size_t>(tensor.rank)};
}

/// The size of the last axis, and the product of the others'. These take a checked tensor of rank 1 or more.
[[nodiscard]] inline std::int64_t columns_of(const Tensor& tensor) { return tensor.shape[tensor.rank - 1]; }
[[nodiscard]] std::int64_t rows_of(const Tensor& tensor);

[[nodiscard]] bool is_empty(const Tensor& tensor);

[[nodiscard]] Tensor with_columns(Tensor tensor, std::int64_t columns);

/// Swaps the last two axes.
[[nodiscard]] Tensor transposed(Tensor tensor);

/// Such as "[2, 3]".
[[nodiscard]] std::string in_words(Shape shape);

}  // namespace warpfit::ops
