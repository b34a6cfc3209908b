#include "support/reference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

namespace warpfit::testing {
namespace {

using ops::Scaling;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kFp32Step = 0x1p-23;
/// No activation's slope is steeper.
constexpr double kSteepest = 1.13;
/// Of an activation or its slope computed in fp32, relative to 1 + |x|.
constexpr double kActivationError = 1e-6;

struct Minifloat {
  int exponent_bits;
  int mantissa_bits;
  [[nodiscard]] int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  [[nodiscard]] std::uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  [[nodiscard]] std::uint32_t infinity() const { return sign() - (1U << mantissa_bits); }
};

Minifloat format_of(DType dtype) {
  if (dtype == DType::fp32) return {8, 23};
  if (dtype == DType::e4m3) return {4, 3};
  return dtype == DType::fp16 ? Minifloat{5, 10} : Minifloat{8, 7};
}

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::gelu:
      return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::relu:
      return std::max(x, 0.0);
    default:
      return x;
  }
}

double slope(Activation activation, double x) {
  constexpr double kStep = 1e-5;
  if (activation == Activation::relu) return x > 0 ? 1 : 0;
  return (activate(activation, x + kStep) - activate(activation, x - kStep)) / (2 * kStep);
}

Bounded zeros(std::int64_t rows, std::int64_t columns) { return exactly({rows, columns}, Values(rows * columns)); }

std::int64_t blocks_in(std::int64_t size) { return (size + 127) / 128; }

/// Which scale multiplies an element.
std::int64_t scale_index(const Sizes& shape, Scaling scaling, std::int64_t element) {
  const std::int64_t columns = shape.back();
  const std::int64_t rows = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  const std::int64_t row = element / columns;
  const std::int64_t block = element % columns / 128;
  if (scaling == Scaling::per_tensor) return 0;
  if (scaling == Scaling::per_row) return row;
  if (scaling == Scaling::block_1x128) return row * blocks_in(columns) + block;
  return (row / rows * blocks_in(rows) + row % rows / 128) * blocks_in(columns) + block;
}

}  // namespace

double decode(DType dtype, std::uint32_t code) {
  if (dtype == DType::e8m0) return code == 255 ? kNan : std::ldexp(1, static_cast<int>(code) - 127);
  const Minifloat format = format_of(dtype);
  const std::uint32_t magnitude = code % format.sign();
  const double sign = code == magnitude ? 1 : -1;
  if (dtype == DType::e4m3 ? magnitude == 127 : magnitude > format.infinity()) return kNan;
  if (dtype != DType::e4m3 && magnitude == format.infinity()) return sign * std::numeric_limits<double>::infinity();
  const std::uint32_t octave = std::max(magnitude >> format.mantissa_bits, 1U) - 1;
  return sign * std::ldexp(magnitude - (octave << format.mantissa_bits),
                           static_cast<int>(octave) + format.least_exponent() - format.mantissa_bits);
}

std::uint32_t encode(DType dtype, double value) {
  if (dtype == DType::e8m0) return std::isfinite(value) ? static_cast<int>(std::ceil(std::log2(value))) + 127 : 255;
  const Minifloat format = format_of(dtype);
  if (std::isnan(value)) return format.sign() - 1;
  const double magnitude = std::min(std::abs(value), 1e39);
  const int exponent = std::max(std::ilogb(magnitude), format.least_exponent());
  const double code = std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent)) +
                      std::ldexp(exponent - format.least_exponent(), format.mantissa_bits);
  const double largest = dtype == DType::e4m3 ? 126 : format.infinity();
  return static_cast<std::uint32_t>(std::min(code, largest)) + (std::signbit(value) ? format.sign() : 0);
}

std::int64_t count_of(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

Bounded exactly(const Sizes& shape, Values values) {
  Values errors(values.size());
  return {count_of({shape.begin(), shape.end() - 1}), shape.back(), std::move(values), std::move(errors)};
}

Bounded transposed(const Bounded& matrix) {
  Bounded result = zeros(matrix.columns, matrix.rows);
  for (std::int64_t i = 0; i < matrix.rows; ++i) {
    for (std::int64_t j = 0; j < matrix.columns; ++j) {
      result.values[j * matrix.rows + i] = matrix.values[i * matrix.columns + j];
      result.errors[j * matrix.rows + i] = matrix.errors[i * matrix.columns + j];
    }
  }
  return result;
}

Bounded rounded(Bounded matrix, DType dtype) {
  const Minifloat format = format_of(dtype);
  const double half_step = std::ldexp(1, -format.mantissa_bits - 1);
  const double least_normal = std::ldexp(1, format.least_exponent());
  for (std::size_t i = 0; i < matrix.values.size(); ++i) {
    matrix.errors[i] += half_step * std::max(std::abs(matrix.values[i]) + matrix.errors[i], least_normal);
  }
  return matrix;
}

Bounded product(const Bounded& first, const Bounded& second, double extra) {
  const std::int64_t depth = first.columns;
  // Tensor cores truncate once for each 16 terms or fewer; rounding errors add up more slowly than that.
  const double lost = (16 + static_cast<double>(depth) / 8) * kFp32Step + extra;
  Bounded result = zeros(first.rows, second.rows);
  for (std::int64_t i = 0; i < first.rows; ++i) {
    for (std::int64_t j = 0; j < second.rows; ++j) {
      double sum = 0;
      double error = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        const double a = first.values[i * depth + k];
        const double b = second.values[j * depth + k];
        const double b_error = second.errors[j * depth + k];
        sum += a * b;
        error += std::abs(a) * (lost * std::abs(b) + b_error) + first.errors[i * depth + k] * (std::abs(b) + b_error);
      }
      result.values[i * second.rows + j] = sum;
      result.errors[i * second.rows + j] = error;
    }
  }
  return result;
}

Bounded plus(Bounded matrix, const Values& addend) {
  for (std::size_t i = 0; i < matrix.values.size(); ++i) matrix.values[i] += addend[i % addend.size()];
  return rounded(std::move(matrix), DType::fp32);
}

Bounded activated(const Bounded& sums, Activation activation, bool gated) {
  Bounded result = zeros(sums.rows, gated ? sums.columns / 2 : sums.columns);
  for (std::int64_t i = 0; i < result.rows * result.columns; ++i) {
    const std::int64_t first = i / result.columns * sums.columns + i % result.columns;
    double value = activate(activation, sums.values[first]);
    double error = sums.errors[first];
    if (activation != Activation::none)
      error = kSteepest * error + kActivationError * (1 + std::abs(sums.values[first]));
    if (gated) {
      const std::int64_t second = first + result.columns;
      error = error * std::abs(sums.values[second]) + (std::abs(value) + error) * sums.errors[second];
      value *= sums.values[second];
      error += kFp32Step * std::abs(value);
    }
    result.values[i] = value;
    result.errors[i] = error;
  }
  return result;
}

Bounded differentiated(const Bounded& sums, const Values& grad_out, Activation activation, bool gated) {
  const std::int64_t columns = gated ? sums.columns / 2 : sums.columns;
  Bounded result = zeros(sums.rows, sums.columns);
  for (std::int64_t i = 0; i < sums.rows * columns; ++i) {
    const std::int64_t first = i / columns * sums.columns + i % columns;
    const double error = kActivationError * (1 + std::abs(sums.values[first])) * std::abs(grad_out[i]);
    const double other = gated ? sums.values[first + columns] : 1;
    result.values[first] = grad_out[i] * other * slope(activation, sums.values[first]);
    result.errors[first] = error * std::abs(other);
    if (!gated) continue;
    result.values[first + columns] = grad_out[i] * activate(activation, sums.values[first]);
    result.errors[first + columns] = error;
  }
  return result;
}

::testing::AssertionResult matches(const Values& actual, const Bounded& expected) {
  if (actual.size() != expected.values.size()) return ::testing::AssertionFailure() << "the sizes differ";
  std::vector<std::int64_t> wrong;
  for (std::int64_t i = 0; i < std::ssize(actual); ++i) {
    const double value = expected.values[i];
    const bool right = std::isnan(value) ? std::isnan(actual[i]) : std::abs(actual[i] - value) <= expected.errors[i];
    if (!right) wrong.push_back(i);
  }
  if (wrong.empty()) return ::testing::AssertionSuccess();
  auto failure = ::testing::AssertionFailure() << wrong.size() << " of " << actual.size() << " are wrong";
  for (const std::int64_t i : {wrong.front(), wrong.back()}) {
    failure << "; (" << i / expected.columns << ", " << i % expected.columns << ") is " << actual[i] << ", not "
            << expected.values[i] << " within " << expected.errors[i];
  }
  return failure;
}

Sizes scales_shape(Sizes shape, Scaling scaling) {
  if (scaling == Scaling::per_tensor) return {};
  shape.back() = scaling == Scaling::per_row ? 1 : blocks_in(shape.back());
  if (scaling == Scaling::block_128x128 && shape.size() > 1) shape.end()[-2] = blocks_in(shape.end()[-2]);
  return shape;
}

Values dequantized(const Sizes& shape, Values data, const Values& scales, Scaling scaling) {
  for (std::int64_t i = 0; i < std::ssize(data); ++i) data[i] *= scales[scale_index(shape, scaling, i)];
  return data;
}

QuantizedValues quantized(const Sizes& shape, const Values& x, Scaling scaling, DType scale_dtype) {
  QuantizedValues result{x, Values(count_of(scales_shape(shape, scaling)), 1e-30F)};
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    double& amax = result.scales[scale_index(shape, scaling, i)];
    amax = std::fmax(amax, std::abs(x[i]));
  }
  for (double& scale : result.scales) scale = decode(scale_dtype, encode(scale_dtype, static_cast<float>(scale) / 448));
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    const float inverse = 1 / static_cast<float>(result.scales[scale_index(shape, scaling, i)]);
    result.data[i] = decode(DType::e4m3, encode(DType::e4m3, static_cast<float>(x[i]) * inverse));
  }
  return result;
}

}  // namespace warpfit::testing
