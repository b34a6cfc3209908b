// Plans as Python objects: every candidate of one call, for sweeps that time them all.
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "bindings.hpp"
#include "picked_plans.hpp"
#include "plan/scratch.hpp"
#include "views.hpp"
#include "warpfit/attention_plan.hpp"
#include "warpfit/error.hpp"
#include "warpfit/linear.hpp"

namespace warpfit::python {
namespace {

using namespace nb::literals;

/// `operand` is a tensor or a `warpfit.Quantized`.
Operand read_operand(Inputs& inputs, nb::handle operand, std::string_view name) {
  if (Torch::get().is_tensor(operand)) return inputs.read(operand, name);
  return inputs.read_operand(operand.attr("data"), operand.attr("scaling"), name);
}

LinearArgs read_args(Inputs& inputs, nb::handle x, nb::handle weight, nb::handle out, nb::handle bias,
                     ActivationName activation, bool gated, nb::handle residual, std::optional<bool> quantize_input) {
  return {.x = read_operand(inputs, x, "x"),
          .weight = read_operand(inputs, weight, "weight"),
          .out = view_of(out, "out"),
          .bias = inputs.read_optional(bias, "bias"),
          .activation = activation_of(activation),
          .gated = gated,
          .residual = inputs.read_optional(residual, "residual"),
          .quantize_input = quantize_input};
}

std::vector<LinearPlan> linear_plans(nb::handle x, nb::handle weight, nb::handle out, nb::handle bias,
                                     ActivationName activation, bool gated, nb::handle residual,
                                     std::optional<bool> quantize_input) {
  Inputs inputs;
  const LinearArgs args = read_args(inputs, x, weight, out, bias, activation, gated, residual, quantize_input);
  const Device& device = device_for_call(args.out.device);
  const nb::gil_scoped_release released;
  return all_plans(args, device);
}

void run(const LinearPlan& plan, nb::handle x, nb::handle weight, nb::handle out, nb::handle bias,
         ActivationName activation, bool gated, nb::handle residual, std::optional<bool> quantize_input,
         nb::handle workspace) {
  const std::size_t bytes = workspace.is_none() ? 0 : nb::cast<std::size_t>(workspace.attr("nbytes"));
  if (bytes < plan.workspace_bytes()) {
    throw Error(ErrorKind::bad_value,
                fmt::format("workspace has {} bytes; expected at least {}", bytes, plan.workspace_bytes()));
  }
  void* memory = bytes == 0 ? nullptr : PyLong_AsVoidPtr(workspace.attr("data_ptr")().ptr());
  Inputs inputs;
  const LinearArgs args = read_args(inputs, x, weight, out, bias, activation, gated, residual, quantize_input);
  launch(args.out.device, [&](Stream stream) { plan.run(args, memory, stream); });
}

template <class Plan>
const Choice& choice_of(const Plan& plan) {
  const std::optional<Choice>& chosen = plan.decision().chosen;
  if (!chosen) throw Error(ErrorKind::unsupported, plan.explanation());
  return *chosen;
}

template <class Plan>
nb::class_<Plan> bind_plan(nb::module_& module, const char* name) {
  return nb::class_<Plan>(module, name)
      .def_prop_ro("op", [](const Plan& plan) { return plan.decision().op; })
      .def_prop_ro("family", [](const Plan& plan) { return choice_of(plan).family; })
      .def_prop_ro("config", [](const Plan& plan) { return choice_of(plan).config; })
      .def_prop_ro("estimated_us", [](const Plan& plan) { return choice_of(plan).estimated_us; })
      .def_prop_ro("workspace_bytes", &Plan::workspace_bytes)
      .def("prepare", &Plan::prepare, WithoutGil());
}

/// Takes every plan of an attention call or a grouped product, and gives the one to run or None. It serves all threads,
/// since autograd has its own.
nb::handle picker;

void set_picker(nb::handle callable) {
  const nb::object earlier = nb::steal(picker);
  picker = callable.is_none() ? nb::handle() : callable.inc_ref();
}

template <class Plan, class Args>
void launch_picked(const Args& args, int ordinal) {
  const nb::object pick = nb::borrow(picker);
  const nb::object picked = pick(all_plans(args, device_for_call(ordinal)));
  if (picked.is_none()) return;
  const auto& plan = nb::cast<const Plan&>(picked);
  launch(ordinal, [&](Stream stream) {
    const planning::Scratch workspace(plan.workspace_bytes(), ordinal, stream);
    plan.run(args, workspace.data(), stream);
  });
}

}  // namespace

void launch_attention(const AttentionArgs& args) {
  if (picker) {
    launch_picked<AttentionPlan>(args, args.q.device);
  } else {
    launch(args.q.device, [&](Stream stream) { attention(args, stream); });
  }
}

void launch_attention(const AttentionGradArgs& args) {
  if (picker) {
    launch_picked<AttentionPlan>(args, args.grad_out.device);
  } else {
    launch(args.grad_out.device, [&](Stream stream) { attention_backward(args, stream); });
  }
}

void launch_grouped(const GroupedLinearArgs& args) {
  if (picker) {
    launch_picked<GroupedLinearPlan>(args, args.out.device);
  } else {
    launch(args.out.device, [&](Stream stream) { grouped_linear(args, stream); });
  }
}

void bind_plans(nb::module_& module) {
  module.def("features", [](int device) { return device_for_call(device).features.names(); });

  bind_plan<AttentionPlan>(module, "AttentionPlan");
  bind_plan<GroupedLinearPlan>(module, "GroupedLinearPlan");
  module.def("pick_attention_plans", set_picker, nb::arg().none());
  module.def("pick_grouped_plans", set_picker, nb::arg().none());

  bind_plan<LinearPlan>(module, "LinearPlan")
      .def("run", run, "x"_a, "weight"_a, "out"_a, "bias"_a = nb::none(), "activation"_a = nb::none(),
           "gated"_a = false, "residual"_a = nb::none(), "quantize_input"_a = nb::none(), "workspace"_a = nb::none());
  module.def("linear_plans", linear_plans, "x"_a, "weight"_a, "out"_a, "bias"_a = nb::none(),
             "activation"_a = nb::none(), "gated"_a = false, "residual"_a = nb::none(),
             "quantize_input"_a = nb::none());
}

}  // namespace warpfit::python
