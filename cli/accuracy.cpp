#include "cli/accuracy.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "cli/operands.hpp"
#include "ops/matrix.hpp"
#include "ops/tensor.hpp"

namespace warpfit::cli {
namespace {

/// A tenth of a second's work.
constexpr std::int64_t kMostProducts = std::int64_t{1} << 24;

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::gelu:
      return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case Activation::gelu_tanh:
      return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::relu:
      return std::max(x, 0.0);
    default:
      return x;
  }
}

double weight_at(const Operand& weight, std::int64_t row, std::int64_t column) {
  const auto at = [](const Tensor& matrix, std::int64_t i, std::int64_t j) {
    return value_at(matrix, i * matrix.strides[0] + j);
  };
  const auto* quantized = std::get_if<Quantized>(&weight);
  if (!quantized) return at(std::get<Tensor>(weight), row, column);
  return at(quantized->data, row, column) * at(quantized->scales, row / ops::kScaleBlock, column / ops::kScaleBlock);
}

double reference_at(const LinearArgs& args, std::int64_t index) {
  const auto& x = std::get<Tensor>(args.x);
  const std::int64_t k = ops::columns_of(x);
  const std::int64_t columns = ops::columns_of(args.out);
  const auto sum = [&, first = index / columns * k](std::int64_t weight_row) {
    double total = args.bias ? value_at(*args.bias, weight_row) : 0;
    for (std::int64_t i = 0; i < k; ++i) total += value_at(x, first + i) * weight_at(args.weight, weight_row, i);
    return total;
  };
  double value = activate(args.activation, sum(index % columns));
  if (args.gated) value *= sum(columns + index % columns);
  return args.residual ? value + value_at(*args.residual, index) : value;
}

/// Two roundings of the output, the drift of an FP32 sum, and the short accumulators of FP8 tensor cores.
double tolerance_for(DType dtype, std::int64_t k, bool quantizes_input) {
  const double output = dtype == DType::bf16 ? 0x1p-7 : (dtype == DType::fp16 ? 0x1p-10 : 0x1p-20);
  return output + 0x1p-22 * std::sqrt(static_cast<double>(k)) + (quantizes_input ? 0x1p-10 : 0);
}

}  // namespace

Accuracy accuracy_of(const LinearArgs& args, bool quantizes_input) {
  const std::int64_t k = ops::columns_of(std::get<Tensor>(args.x));
  const std::int64_t outputs = ops::rows_of(args.out) * ops::columns_of(args.out);
  const std::int64_t samples = std::min(outputs, ops::divide_up(kMostProducts, k));

  double largest_value = 1;
  double largest_difference = 0;
  std::mt19937_64 bits;
  // One from each of `samples` equal stretches, so that a small output is checked whole.
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    std::uniform_int_distribution<std::int64_t> stretch(sample * outputs / samples,
                                                        (sample + 1) * outputs / samples - 1);
    const std::int64_t index = stretch(bits);
    const double expected = reference_at(args, index);
    const double difference = std::abs(value_at(args.out, index) - expected);
    largest_value = std::max(largest_value, std::abs(expected));
    largest_difference =
        std::isnan(difference) ? std::numeric_limits<double>::infinity() : std::max(largest_difference, difference);
  }
  return {.error = largest_difference / largest_value,
          .tolerance = tolerance_for(args.out.dtype, k, quantizes_input),
          .checked_outputs = samples};
}

}  // namespace warpfit::cli
