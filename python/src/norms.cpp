// Norms, rotary embedding and the loss. A `try_` function is the usual eager call in one step, like `try_linear`.
#include <algorithm>
#include <array>
#include <optional>

#include "bindings.hpp"
#include "eager_inputs.hpp"
#include "ops/tensor.hpp"
#include "views.hpp"
#include "warpfit/cross_entropy.hpp"
#include "warpfit/norm.hpp"
#include "warpfit/rotary.hpp"

namespace warpfit::python {
namespace {

void run(const NormArgs& args, bool centered) {
  launch(args.x.device, [&](Stream stream) { (centered ? layer_norm : rms_norm)(args, stream); });
}

nb::object try_norm(nb::handle record, nb::handle x, nb::handle weight, nb::handle bias, nb::handle residual,
                    bool centered, nb::handle eps, nb::handle weight_offset) {
  const Torch& torch = Torch::get();
  if (!nb::isinstance<nb::float_>(eps) || !nb::isinstance<nb::float_>(weight_offset) || torch.intercepts_operations()) {
    return nb::none();
  }
  const Torch::WithoutModes unobserved;
  EagerInputs inputs;
  NormArgs args{.x = inputs.read_required(x),
                .weight = inputs.read(weight),
                .bias = inputs.read(bias),
                .eps = static_cast<float>(nb::cast<double>(eps)),
                .weight_offset = static_cast<float>(nb::cast<double>(weight_offset)),
                .residual = inputs.read(residual)};
  const ops::Shape shape = ops::shape_of(args.x);
  const int device = args.x.device;
  if (inputs.declined() || shape.empty() || !ops::is_float(args.x.dtype) ||
      (args.residual && !std::ranges::equal(ops::shape_of(*args.residual), shape))) {
    return nb::none();
  }
  const DType dtype = args.residual && args.residual->dtype != args.x.dtype ? DType::fp32 : args.x.dtype;
  const bool widens = centered && device != kHost && torch.autocast_dtype(device);

  nb::object out = torch.empty(shape, widens ? DType::fp32 : dtype, device);
  const nb::object sum = args.residual ? torch.empty(shape, dtype, device) : nb::none();
  args.out = view_of(out, "out");
  args.sum = optional_view_of(sum, "sum");
  run(args, centered);
  if (!inputs.needs_grad()) return args.sum ? nb::make_tuple(out, sum) : out;
  return record(x, weight, bias, residual, centered, eps, weight_offset,
                args.sum ? nb::make_tuple(out, sum) : nb::make_tuple(out));
}

void norm_into(nb::handle out, nb::handle sum, nb::handle x, nb::handle weight, nb::handle bias, nb::handle residual,
               bool centered, double eps, double weight_offset) {
  Inputs inputs;
  run({.x = inputs.read(x, "x"),
       .out = view_of(out, "out"),
       .weight = inputs.read_optional(weight, "weight"),
       .bias = inputs.read_optional(bias, "bias"),
       .eps = static_cast<float>(eps),
       .weight_offset = static_cast<float>(weight_offset),
       .residual = inputs.read_optional(residual, "residual"),
       .sum = optional_view_of(sum, "sum")},
      centered);
}

/// The gradients of x, the weight and the bias, in the three `dtypes`.
nb::tuple differentiate_norm(nb::handle grad_out, nb::handle grad_sum, nb::handle x, nb::handle weight, bool centered,
                             double eps, double weight_offset, const nb::tuple& dtypes) {
  Inputs inputs;
  const Tensor rows = inputs.read(x, "x");
  const std::array columns{rows.rank > 0 ? ops::columns_of(rows) : 0};
  const NewGradient grad_x(dtypes[0], ops::shape_of(rows), rows.device);
  const NewGradient grad_weight(dtypes[1], columns, rows.device);
  const NewGradient grad_bias(dtypes[2], columns, rows.device);
  const NormGradArgs args{.grad_out = inputs.read(grad_out, "grad_out"),
                          .x = rows,
                          .weight = inputs.read_optional(weight, "weight"),
                          .eps = static_cast<float>(eps),
                          .weight_offset = static_cast<float>(weight_offset),
                          .grad_sum = inputs.read_optional(grad_sum, "grad_sum"),
                          .grad_x = grad_x.view,
                          .grad_weight = grad_weight.view,
                          .grad_bias = grad_bias.view};
  launch(rows.device, [&](Stream stream) { (centered ? layer_norm_backward : rms_norm_backward)(args, stream); });
  return nb::make_tuple(grad_x.tensor, grad_weight.tensor, grad_bias.tensor);
}

/// A rotation is linear, so a negated view is rotated in place as its memory is.
void run_into(RotaryArgs& args, nb::handle out, nb::handle k_out, nb::handle x, nb::handle k) {
  args.out = view_of(out, "out");
  args.k_out = optional_view_of(k_out, "k_out");
  if (out.is(x)) args.x = args.out;
  if (k_out.is(k)) args.k = args.k_out;
  launch(args.x.device, [&](Stream stream) { rotary(args, stream); });
}

/// Gives a tuple of one or two results. It leaves gradients of the angles, and of a call in place, to be refused.
nb::object try_rotary(nb::handle record, nb::handle x, nb::handle k, nb::handle cos, nb::handle sin,
                      nb::handle positions, nb::handle interleaved, nb::handle inplace) {
  const Torch& torch = Torch::get();
  RotaryArgs args;
  bool in_place = false;
  if (!nb::try_cast(interleaved, args.interleaved) || !nb::try_cast(inplace, in_place) ||
      torch.intercepts_operations()) {
    return nb::none();
  }
  const Torch::WithoutModes unobserved;
  EagerInputs inputs(kMaxRank);
  args.cos = inputs.read_required(cos);
  args.sin = inputs.read_required(sin);
  args.positions = inputs.read(positions, Kinds::all);
  if (inputs.needs_grad()) return nb::none();
  args.x = inputs.read_required(x);
  args.k = inputs.read(k);
  if (inputs.declined() || (in_place && inputs.needs_grad())) return nb::none();

  const auto result_for = [&](nb::handle tensor, const Tensor& view) {
    return in_place ? nb::borrow(tensor) : torch.empty(ops::shape_of(view), view.dtype, view.device);
  };
  const nb::object out = result_for(x, args.x);
  const nb::object k_out = args.k ? result_for(k, *args.k) : nb::none();
  run_into(args, out, k_out, x, k);
  nb::object results = args.k ? nb::make_tuple(out, k_out) : nb::make_tuple(out);
  return inputs.needs_grad() ? record(x, k, cos, sin, positions, interleaved, false, results) : results;
}

void rotary_into(nb::handle out, nb::handle k_out, nb::handle x, nb::handle k, nb::handle cos, nb::handle sin,
                 nb::handle positions, bool interleaved, bool inverse) {
  Inputs inputs(kMaxRank);
  RotaryArgs args{.x = inputs.read(x, "x"),
                  .cos = inputs.read(cos, "cos"),
                  .sin = inputs.read(sin, "sin"),
                  .positions = inputs.read_optional(positions, "positions", Kinds::all),
                  .interleaved = interleaved,
                  .inverse = inverse,
                  .k = inputs.read_optional(k, "k")};
  run_into(args, out, k_out, x, k);
}

void cross_entropy_into(nb::handle losses, nb::handle statistics, nb::handle logits, nb::handle labels,
                        std::int64_t ignore_index) {
  Inputs inputs;
  const CrossEntropyArgs args{.logits = inputs.read(logits, "logits"),
                              .labels = inputs.read(labels, "labels", Kinds::all),
                              .losses = view_of(losses, "losses"),
                              .statistics = view_of(statistics, "statistics"),
                              .ignore_index = ignore_index};
  launch(args.logits.device, [&](Stream stream) { cross_entropy(args, stream); });
}

void cross_entropy_backward_into(nb::handle grad_logits, nb::handle logits, nb::handle labels, nb::handle statistics,
                                 nb::handle grad_losses, std::int64_t ignore_index) {
  Inputs inputs;
  const CrossEntropyGradArgs args{.grad_losses = inputs.read(grad_losses, "grad_losses"),
                                  .logits = inputs.read(logits, "logits"),
                                  .labels = inputs.read(labels, "labels", Kinds::all),
                                  .statistics = inputs.read(statistics, "statistics"),
                                  .grad_logits = view_of(grad_logits, "grad_logits"),
                                  .ignore_index = ignore_index};
  launch(args.logits.device, [&](Stream stream) { cross_entropy_backward(args, stream); });
}

}  // namespace

void bind_norms(nb::module_& module) {
  const auto maybe = nb::arg().none();
  const nb::arg given;
  module.def("try_norm", try_norm, given, maybe, maybe, maybe, maybe, given, maybe, maybe);
  module.def("norm_into", norm_into, given, maybe, given, maybe, maybe, maybe, given, given, given);
  module.def("differentiate_norm", differentiate_norm, given, maybe, given, maybe, given, given, given, given);
  module.def("try_rotary", try_rotary, given, maybe, maybe, maybe, maybe, maybe, maybe, maybe);
  module.def("rotary_into", rotary_into, given, maybe, given, maybe, given, given, maybe, given, given);
  module.def("cross_entropy_into", cross_entropy_into);
  module.def("cross_entropy_backward_into", cross_entropy_backward_into);
}

}  // namespace warpfit::python
