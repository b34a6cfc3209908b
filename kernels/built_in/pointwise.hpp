#pragma once

#include "kernels/built_in/epilogue.hpp"

namespace warpfit::kernels {

inline constexpr int kPointwiseThreads = 256;

/// Runs an epilogue on stored values. With an empty epilogue it copies or dequantises, and with no input it zeroes.
struct ApplyParams {
  ScaledView input;
  Epilogue epilogue;
};

WARPFIT_PORTABLE void run_pointwise(const ApplyParams& params, Lane lane) {
  const Epilogue& epilogue = params.epilogue;
  for_each_quad({0, 0, epilogue.rows, epilogue.columns}, lane, [&](const Place& place) {
    Quad first{};
    Quad second{};
    if (epilogue.gated) {
      first = load(half_of(epilogue, params.input.values, false), place);
      second = load(half_of(epilogue, params.input.values, true), place);
    } else if (params.input.values.data != nullptr) {
      first = load(params.input, place);
    }
    finish(epilogue, place, first, second);
  });
}

/// From the output's gradient to that of the sums. The sizes are the output's.
struct DifferentiateParams {
  TypedView grad_out;
  TypedView sums;
  TypedView grad_sums;
  i64 rows;
  i64 columns;
  Activation activation;
  bool gated;
};

/// The slope of x * sigmoid(u(x)), given u and its own slope.
WARPFIT_PORTABLE float sigmoid_unit_slope(float x, float u, float u_slope) {
  const float sigmoid = 1.0F / (1.0F + expf(-u));
  return sigmoid * (1.0F + x * (1.0F - sigmoid) * u_slope);
}

WARPFIT_PORTABLE float slope(Activation activation, float x) {
  constexpr float kLinear = 2.0F * 0.797884561F;
  constexpr float kCubic = kLinear * 0.044715F;
  switch (activation) {
    case Activation::gelu:
      return 0.5F * erfcf(x * -0.707106781F) + x * 0.398942280F * expf(-0.5F * x * x);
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

WARPFIT_PORTABLE void run_pointwise(const DifferentiateParams& params, Lane lane) {
  for_each_quad({0, 0, params.rows, params.columns}, lane, [&](const Place& place) {
    Quad grad = load(params.grad_out, place);
    const Quad first = load(params.sums, place);
    if (params.gated) {
      const Place other{place.row, params.columns + place.column, place.count};
      const Quad second = load(params.sums, other);
      Quad grad_second{};
      for (int i = 0; i < kQuad; ++i) {
        const bool clamped = params.activation == Activation::clamped_swiglu && fabsf(second.at[i]) > kSwigluLimit;
        grad_second.at[i] = clamped ? 0.0F : grad.at[i] * activate(params.activation, first.at[i]);
        grad.at[i] *= gate_factor(params.activation, second.at[i]);
      }
      store_floats(params.grad_sums, other, grad_second);
    }
    for (int i = 0; i < kQuad; ++i) grad.at[i] *= slope(params.activation, first.at[i]);
    store_floats(params.grad_sums, place, grad);
  });
}

/// Row g of `sums` receives the sum of the input's rows in group g. Each sum has one thread, so its order is fixed.
struct SumRowsParams {
  TypedView input;
  TypedView sums;
  i64 input_rows;
  i64 columns;
};

inline constexpr int kRowsPerSum = 32;

/// On a GPU, one launch sums up to this many rows. A thread block takes a few quads of every row.
inline constexpr int kMostRowsInOneSum = 4096;
inline constexpr int kQuadsPerSum = 4;
inline constexpr int kSumThreads = 512;

WARPFIT_PORTABLE void run_pointwise(const SumRowsParams& params, Lane lane) {
  const i64 groups = (params.input_rows + kRowsPerSum - 1) / kRowsPerSum;
  for_each_quad({0, 0, groups, params.columns}, lane, [&](const Place& place) {
    Quad sums{};
    const i64 end = smaller((place.row + 1) * kRowsPerSum, params.input_rows);
    for (i64 row = place.row * kRowsPerSum; row < end; ++row) {
      add_if_present(sums, params.input, {row, place.column, place.count});
    }
    store_floats(params.sums, place, sums);
  });
}

}  // namespace warpfit::kernels
