// Grouped products and the expert layer. A `try_` function allocates too, and returns None, having done nothing, if the
// call needs a gradient, a cast, the dispatcher or an error message.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <optional>

#include "bindings.hpp"
#include "eager_inputs.hpp"
#include "ops/linear/grouped_arguments.hpp"
#include "ops/pointwise.hpp"
#include "ops/tensor.hpp"
#include "picked_plans.hpp"
#include "views.hpp"
#include "warpfit/grouped.hpp"
#include "warpfit/moe.hpp"

namespace warpfit::python {
namespace {

constexpr int kStackRank = 3;

void run(const GroupedLinearArgs& args, bool zero_padding) {
  launch_grouped(args);
  if (!zero_padding) return;
  const kernels::GroupParams groups = ops::params_of(args.groups, values_of(args.weight).shape[0]);
  launch(args.out.device, [&](Stream stream) { ops::clear_padding(args.out, groups, stream); });
}

void grouped_linear_into(nb::handle out, nb::handle x, nb::handle x_scaling, nb::handle weight,
                         nb::handle weight_scaling, nb::handle offsets, nb::handle counts, nb::handle row_groups,
                         nb::handle bias, ActivationName activation, bool gated, bool interleaved,
                         std::optional<bool> quantize_input, std::optional<std::int64_t> expected_rows,
                         bool zero_padding) {
  Inputs inputs(kStackRank);
  const GroupedLinearArgs args{.x = inputs.read_operand(x, x_scaling, "x"),
                               .weight = inputs.read_operand(weight, weight_scaling, "weight"),
                               .out = view_of(out, "out"),
                               .groups = {inputs.read_optional(offsets, "offsets", Kinds::all),
                                          inputs.read_optional(counts, "counts", Kinds::all),
                                          inputs.read_optional(row_groups, "row_groups", Kinds::all), expected_rows},
                               .bias = inputs.read_optional(bias, "bias"),
                               .activation = activation_of(activation),
                               .gated = gated,
                               .interleaved = interleaved,
                               .quantize_input = quantize_input};
  run(args, zero_padding);
}

void grouped_linear_backward_into(nb::handle grad_x, nb::handle grad_weight, nb::handle grad_out, nb::handle x,
                                  nb::handle x_scaling, nb::handle weight, nb::handle weight_scaling,
                                  nb::handle offsets, nb::handle counts, std::optional<std::int64_t> expected_rows) {
  Inputs inputs(kStackRank);
  const GroupedLinearGradArgs args{.grad_out = inputs.read(grad_out, "grad_out"),
                                   .x = inputs.read_operand(x, x_scaling, "x"),
                                   .weight = inputs.read_operand(weight, weight_scaling, "weight"),
                                   .groups = {.offsets = inputs.read_optional(offsets, "offsets", Kinds::all),
                                              .counts = inputs.read_optional(counts, "counts", Kinds::all),
                                              .expected_rows = expected_rows},
                                   .grad_x = optional_view_of(grad_x, "grad_x"),
                                   .grad_weight = optional_view_of(grad_weight, "grad_weight")};
  launch(args.grad_out.device, [&](Stream stream) { grouped_linear_backward(args, stream); });
}

void moe_into(nb::handle out, nb::handle x, nb::handle expert_ids, nb::handle expert_weights, nb::handle gate_up,
              nb::handle gate_up_scaling, nb::handle down, nb::handle down_scaling, nb::handle gate_up_bias,
              nb::handle down_bias, ActivationName activation, bool interleaved, std::optional<bool> quantize_input) {
  Inputs inputs(kStackRank);
  const MoeArgs args{.x = inputs.read(x, "x"),
                     .expert_ids = inputs.read(expert_ids, "expert_ids", Kinds::all),
                     .expert_weights = inputs.read(expert_weights, "expert_weights"),
                     .gate_up = inputs.read_operand(gate_up, gate_up_scaling, "gate_up"),
                     .down = inputs.read_operand(down, down_scaling, "down"),
                     .out = view_of(out, "out"),
                     .activation = activation_of(activation),
                     .gate_up_bias = inputs.read_optional(gate_up_bias, "gate_up_bias"),
                     .down_bias = inputs.read_optional(down_bias, "down_bias"),
                     .interleaved = interleaved,
                     .quantize_input = quantize_input};
  launch(args.out.device, [&](Stream stream) { moe(args, stream); });
}

nb::object try_moe(nb::handle x, nb::handle expert_ids, nb::handle expert_weights, nb::handle gate_up,
                   nb::handle gate_up_scaling, nb::handle down, nb::handle down_scaling, nb::handle gate_up_bias,
                   nb::handle down_bias, nb::handle activation, nb::handle interleaved, nb::handle quantize_input) {
  const Torch& torch = Torch::get();
  if (torch.intercepts_operations()) return nb::none();
  const Torch::WithoutModes unobserved;
  EagerInputs inputs(kStackRank);
  MoeArgs args{.x = inputs.read_required(x),
               .expert_ids = inputs.read_required(expert_ids, Kinds::all),
               .expert_weights = inputs.read_required(expert_weights),
               .gate_up = inputs.read_operand(gate_up, gate_up_scaling),
               .down = inputs.read_operand(down, down_scaling),
               .out = {},
               .gate_up_bias = inputs.read(gate_up_bias),
               .down_bias = inputs.read(down_bias)};
  ActivationName activation_name;
  if (inputs.declined() || inputs.needs_grad() || args.x.rank != 2 || torch.autocast_dtype(args.x.device) ||
      !nb::try_cast(activation, activation_name) || !nb::try_cast(interleaved, args.interleaved) ||
      !nb::try_cast(quantize_input, args.quantize_input)) {
    return nb::none();
  }
  args.activation = activation_of(activation_name);
  nb::object out = torch.empty(ops::shape_of(args.x), args.x.dtype, args.x.device);
  args.out = view_of(out, "out");
  launch(args.out.device, [&](Stream stream) { moe(args, stream); });
  return out;
}

nb::object try_grouped_linear(nb::handle x, nb::handle x_scaling, nb::handle weight, nb::handle weight_scaling,
                              nb::handle offsets, nb::handle counts, nb::handle bias, nb::handle activation,
                              nb::handle gated, nb::handle interleaved, nb::handle quantize_input,
                              nb::handle expected_rows, nb::handle zero_padding) {
  const Torch& torch = Torch::get();
  if (torch.intercepts_operations()) return nb::none();
  const Torch::WithoutModes unobserved;
  EagerInputs inputs(kStackRank);
  GroupedLinearArgs args{.x = inputs.read_operand(x, x_scaling),
                         .weight = inputs.read_operand(weight, weight_scaling),
                         .out = {},
                         .groups = {inputs.read(offsets, Kinds::all), inputs.read(counts, Kinds::all)},
                         .bias = inputs.read(bias)};
  const Tensor& rows = values_of(args.x);
  const Tensor& matrices = values_of(args.weight);
  ActivationName activation_name;
  std::optional<bool> zeroes;
  if (inputs.declined() || inputs.needs_grad() || offsets.is_none() == counts.is_none() || rows.rank < 2 ||
      matrices.rank != kStackRank || torch.autocast_dtype(rows.device) || !nb::try_cast(activation, activation_name) ||
      !nb::try_cast(gated, args.gated) || !nb::try_cast(interleaved, args.interleaved) ||
      !nb::try_cast(quantize_input, args.quantize_input) || !nb::try_cast(expected_rows, args.groups.expected_rows) ||
      !nb::try_cast(zero_padding, zeroes)) {
    return nb::none();
  }
  args.activation = activation_of(activation_name);
  Tensor result = ops::with_columns(rows, matrices.shape[1] / (args.gated ? 2 : 1));
  if (!x_scaling.is_none()) result.dtype = args.bias ? args.bias->dtype : DType::bf16;
  nb::object out = torch.empty(ops::shape_of(result), result.dtype, result.device);
  args.out = view_of(out, "out");
  run(args, zeroes.value_or(counts.is_none()));
  return out;
}

}  // namespace

void bind_experts(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("grouped_linear_into", grouped_linear_into, any, any, any, any, any, any, any, any, any, any, any, any,
             any, any, any);
  module.def("grouped_linear_backward_into", grouped_linear_backward_into, any, any, any, any, any, any, any, any, any,
             any);
  module.def("moe_into", moe_into, any, any, any, any, any, any, any, any, any, any, any, any, any);
  module.def("try_moe", try_moe, any, any, any, any, any, any, any, any, any, any, any, any);
  module.def("try_grouped_linear", try_grouped_linear, any, any, any, any, any, any, any, any, any, any, any, any, any);
}

}  // namespace warpfit::python
