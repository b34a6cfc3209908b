#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "ops/matrix.hpp"
#include "warpfit/linear.hpp"

// Float64 arithmetic, written from the definitions. It shares no code with the library.
namespace warpfit::testing {

/// A tensor's elements in row-major order.
using Values = std::vector<double>;
using Sizes = std::vector<std::int64_t>;

[[nodiscard]] double decode(DType dtype, std::uint32_t code);
/// To nearest even. E4M3 saturates, and E8M0 rounds up.
[[nodiscard]] std::uint32_t encode(DType dtype, double value);

/// A matrix, and how far from each element a right answer may lie.
struct Bounded {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Values values;
  Values errors;
};

[[nodiscard]] Bounded exactly(const Sizes& shape, Values values);
[[nodiscard]] Bounded transposed(const Bounded& matrix);
/// Allows for one rounding to `dtype`.
[[nodiscard]] Bounded rounded(Bounded matrix, DType dtype);
/// first @ second^T, summed in fp32 by hardware that may truncate, and that loses `extra` of the terms' total size.
[[nodiscard]] Bounded product(const Bounded& first, const Bounded& second, double extra = 0);
/// `addend` has one row, or as many as `matrix`.
[[nodiscard]] Bounded plus(Bounded matrix, const Values& addend);
[[nodiscard]] Bounded activated(const Bounded& sums, Activation activation, bool gated);
/// The gradient of `sums`, by finite differences.
[[nodiscard]] Bounded differentiated(const Bounded& sums, const Values& grad_out, Activation activation, bool gated);

[[nodiscard]] ::testing::AssertionResult matches(const Values& actual, const Bounded& expected);

[[nodiscard]] Sizes scales_shape(Sizes shape, ops::Scaling scaling);
[[nodiscard]] Values dequantized(const Sizes& shape, Values data, const Values& scales, ops::Scaling scaling);

struct QuantizedValues {
  Values data;
  Values scales;
};

/// The documented fp32 recipe, so the result is exact.
[[nodiscard]] QuantizedValues quantized(const Sizes& shape, const Values& x, ops::Scaling scaling, DType scale_dtype);

[[nodiscard]] std::int64_t count_of(const Sizes& shape);

}  // namespace warpfit::testing
