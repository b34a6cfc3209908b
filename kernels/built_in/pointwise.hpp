#pragma once

#include "kernels/built_in/epilogue.hpp"
#include "kernels/built_in/slope.hpp"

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

/// From the output's gradient, which stands in the epilogue as its `out`, to that of the sums.
struct DifferentiateParams {
  Epilogue epilogue;
  TypedView sums;
  TypedView grad_sums;
};

WARPFIT_PORTABLE void run_pointwise(const DifferentiateParams& params, Lane lane) {
  const Epilogue& epilogue = params.epilogue;
  for_each_quad({0, 0, epilogue.rows, epilogue.columns}, lane, [&](const Place& place) {
    const Quad grad = load(epilogue.out, place);
    Quad first = load(half_of(epilogue, params.sums, false), place);
    Quad second = epilogue.gated ? load(half_of(epilogue, params.sums, true), place) : Quad{};
    for (int i = 0; i < kQuad; ++i) {
      to_gradients(epilogue.activation, epilogue.gated, grad.at[i], first.at[i], second.at[i]);
    }
    store_floats(half_of(epilogue, params.grad_sums, false), place, first);
    if (epilogue.gated) store_floats(half_of(epilogue, params.grad_sums, true), place, second);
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
