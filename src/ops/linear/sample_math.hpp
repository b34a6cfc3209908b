#pragma once

#include <span>

#include "ops/matrix.hpp"
#include "warpfit/linear.hpp"

// The float64 arithmetic that samples judge kernels by.
namespace warpfit::ops {

[[nodiscard]] double activate(Activation activation, double x);
/// What multiplies the activated first value of a gated pair.
[[nodiscard]] double gate_factor(Activation activation, double second);

/// What `quantize_input` makes of a block of up to 128 values, beside that weight.
void round_to_format(const OperandLayout& weight, std::span<double> block);

}  // namespace warpfit::ops
