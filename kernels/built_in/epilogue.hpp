#pragma once

#include "kernels/built_in/scaled.hpp"

namespace warpfit::kernels {

/// What turns sums into `out`. Its sizes are those of `out`; a gate has twice as many sums and biases.
struct Epilogue {
  TypedView out;
  TypedView bias;
  TypedView residual;
  i64 rows;
  i64 columns;
  Activation activation;
  bool gated;
  bool interleaved;  ///< A gate's pairs of sums and biases are neighbours, not a half apart.
};

WARPFIT_PORTABLE Epilogue in_group(Epilogue epilogue, i64 group) {
  epilogue.out = in_group(epilogue.out, group);
  epilogue.bias = in_group(epilogue.bias, group);
  return epilogue;
}

/// Of a matrix with a column for each sum: the first of each gated pair, or the `second`.
WARPFIT_PORTABLE TypedView half_of(const Epilogue& epilogue, TypedView view, bool second) {
  if (second) view = advanced(view, (epilogue.interleaved ? 1 : epilogue.columns) * view.column_stride);
  if (epilogue.interleaved) view.column_stride *= 2;
  return view;
}

WARPFIT_PORTABLE void add_if_present(Quad& sums, const TypedView& view, const Place& place) {
  if (view.data == nullptr) return;
  const Quad addend = load(view, place);
  for (int i = 0; i < kQuad; ++i) sums.at[i] += addend.at[i];
}

/// `second` holds the sums of the second half, and is read only when gated.
WARPFIT_PORTABLE void finish(const Epilogue& epilogue, const Place& place, Quad first, Quad second) {
  add_if_present(first, half_of(epilogue, epilogue.bias, false), {0, place.column, place.count});
  if (epilogue.activation != Activation::none) {
    for (float& value : first.at) value = activate(epilogue.activation, value);
  }
  if (epilogue.gated) {
    add_if_present(second, half_of(epilogue, epilogue.bias, true), {0, place.column, place.count});
    for (int i = 0; i < kQuad; ++i) first.at[i] *= gate_factor(epilogue.activation, second.at[i]);
  }
  add_if_present(first, epilogue.residual, place);
  store_floats(epilogue.out, place, first);
}

}  // namespace warpfit::kernels
