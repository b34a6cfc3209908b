// The usual eager call in one step, because each step in Python costs a good part of a launch.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <optional>

#include "bindings.hpp"
#include "eager_inputs.hpp"
#include "ops/tensor.hpp"
#include "views.hpp"
#include "warpfit/linear.hpp"

namespace warpfit::python {
namespace {

/// Empty unless it is a tuple (cos, sin, columns) whose angles need no broadcast.
std::optional<LinearRotary> read_rotary(EagerInputs& inputs, nb::handle rotary, const Tensor& x) {
  LinearRotary read;
  if (!nb::isinstance<nb::tuple>(rotary) || nb::len(rotary) != 3 || !nb::try_cast(rotary[2], read.columns, false)) {
    return std::nullopt;
  }
  read.cos = inputs.read_required(rotary[0]);
  read.sin = inputs.read_required(rotary[1]);
  const auto has_rows_of_x = [&](const Tensor& angles) {
    return x.rank > 0 && angles.rank == x.rank &&
           std::equal(x.shape.begin(), x.shape.begin() + x.rank - 1, angles.shape.begin());
  };
  return has_rows_of_x(read.cos) && has_rows_of_x(read.sin) ? std::optional{read} : std::nullopt;
}

/// Returns None, having done nothing, if the call needs a cast, a broadcast, the dispatcher or an error message.
/// When a gradient is needed, the result is what `record` makes of the results and the arguments.
nb::object try_linear(nb::handle record, nb::handle x, nb::handle x_scaling, nb::handle weight,
                      nb::handle weight_scaling, nb::handle bias, nb::handle residual, nb::handle activation,
                      nb::handle gated, nb::handle quantize_input, nb::handle rotary) {
  const Torch& torch = Torch::get();
  ActivationName activation_name;
  bool is_gated = false;
  std::optional<bool> quantize;
  if (!nb::try_cast(activation, activation_name) || !nb::try_cast(gated, is_gated) ||
      !nb::try_cast(quantize_input, quantize) || torch.intercepts_operations()) {
    return nb::none();
  }

  const Torch::WithoutModes unobserved;
  EagerInputs inputs;
  const Operand x_operand = inputs.read_operand(x, x_scaling);
  const Operand weight_operand = inputs.read_operand(weight, weight_scaling);
  const Tensor& x_view = values_of(x_operand);
  const Tensor& weight_view = values_of(weight_operand);
  const std::optional<Tensor> bias_view = inputs.read(bias);
  const bool keeps_sums = inputs.needs_grad() && (activation_name || is_gated);
  const std::optional<Tensor> residual_view = inputs.read(residual);
  const std::optional<LinearRotary> rotation = read_rotary(inputs, rotary, x_view);
  if (!rotary.is_none() && (!rotation || inputs.needs_grad())) return nb::none();
  if (inputs.declined() || x_view.rank == 0 || weight_view.rank != 2) return nb::none();

  Tensor sums = ops::with_columns(x_view, weight_view.shape[0]);
  if (!x_scaling.is_none()) sums.dtype = bias_view ? bias_view->dtype : DType::bf16;
  const Tensor result = ops::with_columns(sums, weight_view.shape[0] / (is_gated ? 2 : 1));
  const auto differs = [&](const std::optional<Tensor>& view) { return view && view->dtype != result.dtype; };
  if (differs(residual_view) ||
      (residual_view && !std::ranges::equal(ops::shape_of(*residual_view), ops::shape_of(result)))) {
    return nb::none();
  }
  if (const std::optional<DType> autocast = torch.autocast_dtype(result.device)) {
    if (*autocast != result.dtype || differs(bias_view) ||
        (weight_scaling.is_none() && weight_view.dtype != result.dtype)) {
      return nb::none();
    }
  }

  nb::object out = torch.empty(ops::shape_of(result), result.dtype, result.device);
  const nb::object kept = keeps_sums ? torch.empty(ops::shape_of(sums), sums.dtype, sums.device) : nb::none();
  const LinearArgs args{.x = x_operand,
                        .weight = weight_operand,
                        .out = view_of(out, "out"),
                        .bias = bias_view,
                        .activation = activation_of(activation_name),
                        .gated = is_gated,
                        .residual = residual_view,
                        .quantize_input = quantize,
                        .pre_activation = optional_view_of(kept, "pre_activation"),
                        .rotary = rotation};
  launch(result.device, [&](Stream stream) { linear(args, stream); });
  if (!inputs.needs_grad()) return out;
  const nb::tuple results = keeps_sums ? nb::make_tuple(out, kept) : nb::make_tuple(out);
  return record(x, x_scaling, weight, weight_scaling, bias, residual, activation, gated, results);
}

/// Whether these tensors, and Nones, can go straight to the core without torch's dispatcher.
bool is_direct(const nb::args& tensors) {
  const Torch& torch = Torch::get();
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none() && !torch.is_ordinary_tensor(tensor)) return false;
  }
  return !torch.intercepts_operations();
}

}  // namespace

void bind_eager(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("try_linear", try_linear, any, any, any, any, any, any, any, any, any, any, nb::arg() = nb::none());
  module.def("is_direct", is_direct);
}

}  // namespace warpfit::python
