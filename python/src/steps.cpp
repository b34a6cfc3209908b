// The steps of an expert layer that is trained. Their callers in Python make the results, and give shapes that agree.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <optional>

#include "bindings.hpp"
#include "ops/activation.hpp"
#include "ops/moe/routing.hpp"
#include "ops/row_slices.hpp"
#include "ops/tensor.hpp"
#include "views.hpp"
#include "warpfit/error.hpp"

namespace warpfit::python {
namespace {

ops::Nonlinearity nonlinearity_of(ActivationName name, bool gated, bool interleaved) {
  const Activation activation = activation_of(name);
  if (activation == Activation::clamped_swiglu && !gated) {
    throw Error(ErrorKind::bad_value, "activation is 'clamped_swiglu', but gated is False; expected a gate");
  }
  return {activation, gated, interleaved};
}

/// `Inputs::read` gives only tensors that are one matrix.
ops::Matrix rows_in(const Tensor& tensor) { return ops::matrix_of(*ops::flattened(tensor)); }

void activate_into(nb::handle out, nb::handle sums, ActivationName activation, bool gated, bool interleaved) {
  const ops::Nonlinearity function = nonlinearity_of(activation, gated, interleaved);
  Inputs inputs;
  const Tensor given = inputs.read(sums, "sums");
  const Tensor result = view_of(out, "out");
  if (ops::is_empty(result)) return;
  launch(result.device, [&](Stream stream) {
    ops::activate(function, rows_in(given), std::nullopt, rows_in(result), result.device, stream);
  });
}

void activate_backward_into(nb::handle grad_sums, nb::handle grad_out, nb::handle sums, ActivationName activation,
                            bool gated, bool interleaved) {
  const ops::Nonlinearity function = nonlinearity_of(activation, gated, interleaved);
  Inputs inputs;
  const Tensor given = inputs.read(sums, "sums");
  const Tensor gradient = inputs.read(grad_out, "grad_out");
  const Tensor result = view_of(grad_sums, "grad_sums");
  if (ops::is_empty(result)) return;
  launch(result.device, [&](Stream stream) {
    ops::differentiate(function, rows_in(given), rows_in(gradient), rows_in(result), std::nullopt, result.device,
                       stream);
  });
}

void spread_into(nb::handle out, nb::handle dots, nb::handle x, nb::handle slots, nb::handle rows) {
  Inputs inputs;
  const ops::Spreading spreading{.x = inputs.read(x, "x"),
                                 .slots = view_of(slots, "slots", Kinds::all),
                                 .out = view_of(out, "out"),
                                 .rows = inputs.read_optional(rows, "rows"),
                                 .dots = view_of(dots, "dots")};
  launch(spreading.out.device, [&](Stream stream) { ops::spread(spreading, stream); });
}

void combine_into(nb::handle out, nb::handle rows, nb::handle slots) {
  Inputs inputs;
  const Tensor sorted = inputs.read(rows, "rows");
  const Tensor places = view_of(slots, "slots", Kinds::all);
  const Tensor result = view_of(out, "out");
  launch(result.device, [&](Stream stream) { ops::combine(sorted, places, result, stream); });
}

}  // namespace

void bind_steps(nb::module_& module) {
  const auto maybe = nb::arg().none();
  const nb::arg given;
  module.def("activate_into", activate_into, given, given, maybe, given, given);
  module.def("activate_backward_into", activate_backward_into, given, given, given, maybe, given, given);
  module.def("spread_into", spread_into, given, given, given, given, maybe);
  module.def("combine_into", combine_into);
}

}  // namespace warpfit::python
