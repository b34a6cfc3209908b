#include "ops/linear/sample_math.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "kernels/built_in/microscaled.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

void round_to_fp8(std::span<double> block) {
  float amax = kernels::kSmallestAmax;
  for (const double value : block) amax = std::max(amax, std::abs(static_cast<float>(value)));
  const float scale = amax / kernels::kE4m3Max;
  const float inverse = 1 / scale;
  for (double& value : block) {
    value = double{scale} * kernels::from_e4m3(kernels::to_e4m3(static_cast<float>(value) * inverse));
  }
}

}  // namespace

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
    case Activation::clamped_swiglu:
      return std::min(x, 7.0) / (1 + std::exp(-1.702 * std::min(x, 7.0)));
    default:
      return x;
  }
}

double gate_factor(Activation activation, double second) {
  return activation == Activation::clamped_swiglu ? std::clamp(second, -7.0, 7.0) + 1 : second;
}

void round_to_format(const OperandLayout& weight, std::span<double> block) {
  if (!weight.microscaled()) {
    round_to_fp8(block);
    return;
  }
  std::array<float, kScaleBlock> line{};
  std::ranges::copy(block, line.begin());
  kernels::round_through(type_of(weight.values.dtype), type_of(weight.scale_dtype), line.data(), std::ssize(block));
  std::copy_n(line.begin(), block.size(), block.begin());
}

}  // namespace warpfit::ops
