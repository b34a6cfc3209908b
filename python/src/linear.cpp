#include "warpfit/linear.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstddef>
#include <optional>

#include "bindings.hpp"
#include "ops/tensor.hpp"
#include "views.hpp"
#include "warpfit/quantize.hpp"

namespace warpfit::python {
namespace {

using ops::shape_of;

/// The whole of an eager call. Returns None, having done nothing, when Python has to take part.
nb::object try_linear(nb::handle x, nb::handle weight, nb::handle weight_scales, nb::handle bias, nb::handle residual,
                      nb::handle activation, nb::handle gated, nb::handle quantize_input) {
  const Torch& torch = Torch::get();
  ActivationName activation_name;
  std::optional<bool> quantize;
  bool is_gated = false;
  if (!nb::try_cast(activation, activation_name) || !nb::try_cast(gated, is_gated) ||
      !nb::try_cast(quantize_input, quantize) || torch.autocast_enabled() || torch.intercepts_operations()) {
    return nb::none();
  }

  const bool grad_enabled = torch.grad_enabled();
  Inputs inputs;
  bool declined = false;
  const auto read = [&](nb::handle tensor) -> std::optional<Tensor> {
    if (declined || tensor.is_none()) return std::nullopt;
    if (torch.is_ordinary_tensor(tensor) && !(grad_enabled && torch.requires_grad(tensor))) {
      if (const std::optional<Tensor> view = try_view_of(tensor)) return inputs.admit(tensor, *view);
    }
    declined = true;
    return std::nullopt;
  };
  const std::optional<Tensor> weight_view = read(weight);
  const std::optional<Tensor> scales_view = read(weight_scales);
  const std::optional<Tensor> bias_view = read(bias);
  const std::optional<Tensor> residual_view = read(residual);
  const std::optional<Tensor> x_view = read(x);
  if (declined || !x_view || !weight_view || x_view->rank == 0 || weight_view->rank != 2) return nb::none();

  Tensor result = *x_view;
  result.shape[static_cast<std::size_t>(result.rank - 1)] = weight_view->shape[0] / (is_gated ? 2 : 1);
  if (residual_view &&
      (residual_view->dtype != result.dtype || !std::ranges::equal(shape_of(*residual_view), shape_of(result)))) {
    return nb::none();
  }

  nb::object out = torch.empty(shape_of(result), result.dtype, result.device);
  const LinearArgs args{
      .x = *x_view,
      .weight = scales_view ? Operand(Quantized{.data = *weight_view, .scales = *scales_view}) : Operand(*weight_view),
      .out = view_of(out, "out"),
      .bias = bias_view,
      .activation = activation_of(activation_name),
      .gated = is_gated,
      .residual = residual_view,
      .quantize_input = quantize};
  launch(result.device, [&](Stream stream) { linear(args, stream); });
  return out;
}

void linear_into(nb::handle out, nb::handle pre_activation, nb::handle x, nb::handle x_scales, nb::handle weight,
                 nb::handle weight_scales, nb::handle bias, nb::handle residual, ActivationName activation, bool gated,
                 std::optional<bool> quantize_input) {
  Inputs inputs;
  const LinearArgs args{.x = inputs.read_operand(x, x_scales, "x"),
                        .weight = inputs.read_operand(weight, weight_scales, "weight"),
                        .out = view_of(out, "out"),
                        .bias = inputs.read_optional(bias, "bias"),
                        .activation = activation_of(activation),
                        .gated = gated,
                        .residual = inputs.read_optional(residual, "residual"),
                        .quantize_input = quantize_input,
                        .pre_activation = optional_view_of(pre_activation, "pre_activation")};
  launch(args.out.device, [&](Stream stream) { linear(args, stream); });
}

void linear_backward_into(nb::handle grad_x, nb::handle grad_weight, nb::handle grad_bias, nb::handle grad_out,
                          nb::handle x, nb::handle x_scales, nb::handle weight, nb::handle weight_scales,
                          nb::handle pre_activation, ActivationName activation, bool gated) {
  Inputs inputs;
  const LinearGradArgs args{.grad_out = inputs.read(grad_out, "grad_out"),
                            .x = inputs.read_operand(x, x_scales, "x"),
                            .weight = inputs.read_operand(weight, weight_scales, "weight"),
                            .activation = activation_of(activation),
                            .gated = gated,
                            .pre_activation = inputs.read_optional(pre_activation, "pre_activation"),
                            .grad_x = optional_view_of(grad_x, "grad_x"),
                            .grad_weight = optional_view_of(grad_weight, "grad_weight"),
                            .grad_bias = optional_view_of(grad_bias, "grad_bias")};
  launch(args.grad_out.device, [&](Stream stream) { linear_backward(args, stream); });
}

void quantize_into(nb::handle data, nb::handle scales, nb::handle x) {
  Inputs inputs;
  const Tensor values = inputs.read(x, "x");
  const Quantized out{.data = view_of(data, "data"), .scales = view_of(scales, "scales")};
  launch(values.device, [&](Stream stream) { quantize(values, out, stream); });
}

void dequantize_into(nb::handle out, nb::handle data, nb::handle scales) {
  Inputs inputs;
  const Quantized x{.data = inputs.read(data, "data"), .scales = inputs.read(scales, "scales")};
  const Tensor values = view_of(out, "out");
  launch(values.device, [&](Stream stream) { dequantize(x, values, stream); });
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

void bind_linear(nb::module_& module) {
  const auto maybe = nb::arg().none();
  const nb::arg given;
  module.def("try_linear", try_linear, maybe, maybe, maybe, maybe, maybe, maybe, maybe, maybe);
  module.def("linear_into", linear_into, given, maybe, given, maybe, given, maybe, maybe, maybe, maybe, given, maybe);
  module.def("linear_backward_into", linear_backward_into, maybe, maybe, maybe, given, given, maybe, given, maybe,
             maybe, maybe, given);
  module.def("quantize_into", quantize_into);
  module.def("dequantize_into", dequantize_into);
  module.def("is_direct", is_direct);
}

}  // namespace warpfit::python
