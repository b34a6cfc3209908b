#include "warpfit/linear.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <array>
#include <optional>
#include <variant>

#include "bindings.hpp"
#include "eager_inputs.hpp"
#include "ops/tensor.hpp"
#include "views.hpp"
#include "warpfit/quantize.hpp"

namespace warpfit::python {
namespace {

void linear_into(nb::handle out, nb::handle pre_activation, nb::handle x, nb::handle x_scaling, nb::handle weight,
                 nb::handle weight_scaling, nb::handle bias, nb::handle residual, ActivationName activation, bool gated,
                 std::optional<bool> quantize_input, nb::handle rotary) {
  Inputs inputs;
  LinearArgs args{.x = inputs.read_operand(x, x_scaling, "x"),
                  .weight = inputs.read_operand(weight, weight_scaling, "weight"),
                  .out = view_of(out, "out"),
                  .bias = inputs.read_optional(bias, "bias"),
                  .activation = activation_of(activation),
                  .gated = gated,
                  .residual = inputs.read_optional(residual, "residual"),
                  .quantize_input = quantize_input,
                  .pre_activation = optional_view_of(pre_activation, "pre_activation")};
  if (!rotary.is_none()) {
    args.rotary = {inputs.read(rotary[0], "cos"), inputs.read(rotary[1], "sin"), nb::cast<std::int64_t>(rotary[2])};
  }
  launch(args.out.device, [&](Stream stream) { linear(args, stream); });
}

/// The gradients of x, the weight and the bias, in the three `dtypes`.
nb::tuple differentiate_linear(nb::handle grad_out, nb::handle x, nb::handle x_scaling, nb::handle weight,
                               nb::handle weight_scaling, nb::handle pre_activation, ActivationName activation,
                               bool gated, const nb::tuple& dtypes) {
  Inputs inputs;
  LinearGradArgs args{.grad_out = inputs.read(grad_out, "grad_out"),
                      .x = inputs.read_operand(x, x_scaling, "x"),
                      .weight = inputs.read_operand(weight, weight_scaling, "weight"),
                      .activation = activation_of(activation),
                      .gated = gated,
                      .pre_activation = inputs.read_optional(pre_activation, "pre_activation")};
  const int device = args.grad_out.device;
  const Tensor& matrix = values_of(args.weight);
  const NewGradient grad_x(dtypes[0], ops::shape_of(values_of(args.x)), device);
  const NewGradient grad_weight(dtypes[1], ops::shape_of(matrix), device);
  const NewGradient grad_bias(dtypes[2], std::array{matrix.shape[0]}, device);
  args.grad_x = grad_x.view;
  args.grad_weight = grad_weight.view;
  args.grad_bias = grad_bias.view;
  launch(device, [&](Stream stream) { linear_backward(args, stream); });
  return nb::make_tuple(grad_x.tensor, grad_weight.tensor, grad_bias.tensor);
}

void quantize_into(nb::handle data, nb::handle scaling, nb::handle x) {
  Inputs inputs;
  const Tensor values = inputs.read(x, "x");
  const ScalingParts parts(scaling);
  const Quantized out{.data = view_of(data, "data", Kinds::quantized),
                      .scales = view_of(parts.scales, "scales"),
                      .format = parts.format,
                      .global_scale = optional_view_of(parts.global_scale, "global_scale")};
  launch(values.device, [&](Stream stream) { quantize(values, out, stream); });
}

void dequantize_into(nb::handle out, nb::handle data, nb::handle scaling) {
  Inputs inputs;
  const auto x = std::get<Quantized>(inputs.read_operand(data, scaling, "data"));
  const Tensor values = view_of(out, "out");
  launch(values.device, [&](Stream stream) { dequantize(x, values, stream); });
}

}  // namespace

void bind_linear(nb::module_& module) {
  const auto maybe = nb::arg().none();
  const nb::arg given;
  module.def("linear_into", linear_into, given, maybe, given, maybe, given, maybe, maybe, maybe, maybe, given, maybe,
             nb::arg() = nb::none());
  module.def("differentiate_linear", differentiate_linear, given, given, maybe, given, maybe, maybe, maybe, given,
             given);
  module.def("quantize_into", quantize_into);
  module.def("dequantize_into", dequantize_into);
}

}  // namespace warpfit::python
