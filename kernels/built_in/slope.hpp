#pragma once

#include "kernels/built_in/portable.hpp"

// The derivatives of the activations and of the gate.
namespace warpfit::kernels {

/// The slope of x * sigmoid(u(x)), given u and its own slope.
WARPFIT_PORTABLE float sigmoid_unit_slope(float x, float u, float u_slope) {
  const float share = sigmoid(u);
  return share * (1.0F + x * (1.0F - share) * u_slope);
}

WARPFIT_PORTABLE float slope(Activation activation, float x) {
  constexpr float kLinear = 2.0F * 0.797884561F;
  constexpr float kCubic = kLinear * 0.044715F;
  switch (activation) {
    case Activation::gelu:
      return normal_below(x) + (x * 0.398942280F * exponential(-0.5F * x * x));
    case Activation::gelu_tanh:
      return sigmoid_unit_slope(x, x * (kLinear + kCubic * x * x), kLinear + 3.0F * kCubic * x * x);
    case Activation::silu:
      return sigmoid_unit_slope(x, x, 1.0F);
    case Activation::relu:
      return x <= 0.0F ? 0.0F : 1.0F;
    case Activation::clamped_swiglu:
      return x > kSwigluLimit ? 0.0F : sigmoid_unit_slope(x, kSwigluAlpha * x, kSwigluAlpha);
    default:
      return 1.0F;
  }
}

/// Replaces an output's sums with their gradients. `second` counts only if it is `gated`.
WARPFIT_PORTABLE void to_gradients(Activation activation, bool gated, float grad_out, float& first, float& second) {
  if (gated) {
    const bool clamped = activation == Activation::clamped_swiglu && fabsf(second) > kSwigluLimit;
    const float factor = gate_factor(activation, second);
    second = clamped ? 0.0F : grad_out * activate(activation, first);
    grad_out *= factor;
  }
  first = grad_out * slope(activation, first);
}

}  // namespace warpfit::kernels
