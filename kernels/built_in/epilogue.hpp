#pragma once

#include "kernels/built_in/quad.hpp"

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
};

WARPFIT_PORTABLE void add_if_present(Quad& sums, const TypedView& view, const Place& place) {
  if (view.data == nullptr) return;
  const Quad addend = load(view, place);
  for (int i = 0; i < kQuad; ++i) sums.at[i] += addend.at[i];
}

/// `second` holds the sums of the second half, and is read only when gated.
WARPFIT_PORTABLE void finish(const Epilogue& epilogue, const Place& place, Quad first, Quad second) {
  add_if_present(first, epilogue.bias, {0, place.column, place.count});
  if (epilogue.activation != Activation::none) {
    for (float& value : first.at) value = activate(epilogue.activation, value);
  }
  if (epilogue.gated) {
    add_if_present(second, epilogue.bias, {0, epilogue.columns + place.column, place.count});
    for (int i = 0; i < kQuad; ++i) first.at[i] *= gate_factor(epilogue.activation, second.at[i]);
  }
  add_if_present(first, epilogue.residual, place);
  store_floats(epilogue.out, place, first);
}

}  // namespace warpfit::kernels
