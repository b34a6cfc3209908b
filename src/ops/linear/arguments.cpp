#include "ops/linear/arguments.hpp"

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <variant>

#include "ops/activation.hpp"
#include "ops/linear/epilogue.hpp"
#include "ops/refusals.hpp"
#include "ops/views.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

void check_rotary(Checker& checker, const LinearArgs& args) {
  const auto& [cos, sin, columns] = *args.rotary;
  if (args.activation != Activation::none || args.gated || args.residual || args.pre_activation) {
    throw Error(ErrorKind::bad_value,
                "rotary is given; expected no activation, gate, residual or pre_activation with it");
  }
  const std::int64_t pairs = cos.rank > 0 && cos.rank <= kMaxRank ? columns_of(cos) : 0;
  const Tensor like_angles = with_columns(args.out, pairs);
  checker.add_floats("cos", cos, Access::read, shape_of(like_angles));
  checker.add_floats("sin", sin, Access::read, shape_of(like_angles));
  require_same_dtype("sin", sin.dtype, "cos", cos.dtype);
  if (pairs == 0 || columns < 0 || columns > columns_of(args.out) || columns % (2 * pairs) != 0) {
    throw Error(ErrorKind::bad_value,
                fmt::format("rotary's columns is {}; expected whole heads of {}, twice the last axis of cos, up to {}",
                            columns, 2 * pairs, columns_of(args.out)));
  }
}

Operands check(const LinearArgs& args, Purpose purpose) {
  Checker checker(purpose);
  Operands operands(checker, args.x, args.weight, args.activation, args.gated);
  const Tensor like_out = operands.like_out();
  checker.add_floats("out", args.out, Access::write, shape_of(like_out));
  if (args.bias) checker.add_floats("bias", *args.bias, Access::read, std::array{operands.n()});
  if (args.residual && !is_same_view(args.out, *args.residual)) {
    checker.add_floats("residual", *args.residual, Access::read, shape_of(like_out));
  }
  if (args.pre_activation) {
    checker.add_floats("pre_activation", *args.pre_activation, Access::write, shape_of(operands.like_sums()));
  }
  if (args.rotary) check_rotary(checker, args);
  operands.check_quantize_input(args.quantize_input);
  checker.check_overlaps();
  return operands;
}

}  // namespace

ScaledTensor check_operand(Checker& checker, std::string_view name, QuantizedNames parts, const Operand& operand) {
  if (const auto* quantized = std::get_if<Quantized>(&operand)) {
    return check_quantized(checker, parts, *quantized, Access::read);
  }
  const auto& tensor = std::get<Tensor>(operand);
  if (tensor.dtype == DType::e4m3 || tensor.dtype == DType::e2m1x2) {
    throw Error(ErrorKind::bad_type,
                fmt::format("{} has dtype {} and no scales; expected fp16, bf16, fp32 or a Quantized", name,
                            name_of(tensor.dtype)));
  }
  checker.add_floats(name, tensor, Access::read);
  return {tensor};
}

Operands::Operands(Checker& checker, const Operand& x_argument, const Operand& weight_argument, Activation activation,
                   bool is_gated, int weight_rank)
    : x(check_operand(checker, "x", {"x.data", "x.scales", "x.global_scale"}, x_argument)),
      weight(
          check_operand(checker, "weight", {"weight.data", "weight.scales", "weight.global_scale"}, weight_argument)),
      gated(is_gated) {
  const std::int64_t k = columns_of(x.values) * values_per_element(x.values.dtype);
  if (weight.values.rank != weight_rank || columns_of(weight.values) * values_per_element(weight.values.dtype) != k) {
    throw Error(ErrorKind::bad_value,
                fmt::format("weight has shape {}; expected [{}N, {}] for x of shape {}",
                            in_words(shape_of(unpacked(weight.values))), weight_rank == 3 ? "G, " : "", k,
                            in_words(shape_of(unpacked(x.values)))));
  }
  if (weight.scaling == Scaling::none && x.scaling != Scaling::none) {
    throw Error(ErrorKind::bad_type,
                fmt::format("x is quantised, but weight is plain {}; expected a quantised weight, or a plain x",
                            name_of(weight.values.dtype)));
  }
  if (weight.scaling == Scaling::none) require_same_dtype("weight", weight.values.dtype, "x", x.values.dtype);
  if (x.scaling != Scaling::none && is_microscaled(x.scaling) != is_microscaled(weight.scaling)) {
    throw Error(ErrorKind::bad_type,
                fmt::format("x is {} and weight is {}; expected both or neither to be fp8, or a plain x",
                            parts_of(format_of(x.values.dtype, x.scaling)).name,
                            parts_of(format_of(weight.values.dtype, weight.scaling)).name));
  }
  if (gated && n() % 2 != 0) {
    throw Error(ErrorKind::bad_value, fmt::format("weight has {} rows; expected an even number when gated", n()));
  }
  if (activation > Activation::clamped_swiglu) {
    throw Error(ErrorKind::bad_value,
                fmt::format("activation is {}; expected none, gelu, gelu_tanh, silu, relu or clamped_swiglu",
                            static_cast<int>(activation)));
  }
  if (activation == Activation::clamped_swiglu && !gated) {
    throw Error(ErrorKind::bad_value, "activation is clamped_swiglu, but gated is false; expected a gate");
  }
}

void Operands::check_quantize_input(std::optional<bool> asked) const {
  if (asked.value_or(false) && weight.scaling == Scaling::none) {
    throw Error(ErrorKind::bad_value,
                fmt::format("quantize_input is true, but weight is plain {}; expected a quantised weight",
                            name_of(weight.values.dtype)));
  }
}

bool Operands::quantizes_input(std::optional<bool> asked, const Device& device, std::int64_t rows) const {
  if (weight.scaling == Scaling::none || x.scaling != Scaling::none) return false;
  return asked.value_or(quantizes_by_default(device, weight.scaling, rows));
}

void check_gradient(Checker& checker, std::string_view name, const std::optional<Tensor>& gradient,
                    const ScaledTensor& of) {
  if (!gradient) return;
  if (of.scaling != Scaling::none) {
    throw Error(ErrorKind::bad_value, fmt::format("{} is given, but a quantised operand has no gradient", name));
  }
  checker.add_floats(name, *gradient, Access::write, shape_of(of.values));
}

LinearCalls::LinearCalls(const LinearArgs& args, Purpose purpose)
    : args_(args),
      operands_(check(args, purpose)),
      slices_(operands_.x, {&args.out, pointer_to(args.residual), pointer_to(args.pre_activation),
                            args.rotary ? &args.rotary->cos : nullptr, args.rotary ? &args.rotary->sin : nullptr}) {}

bool LinearCalls::quantizes_input(const Device& device) const {
  return operands_.quantizes_input(args_.quantize_input, device, rows_of(args_.out));
}

LinearCall LinearCalls::whole(std::int64_t slice) const {
  return {.x = slices_.matrix(operands_.x, slice),
          .weight = matrix_of(operands_.weight),
          .out = slices_.matrix(args_.out, slice),
          .bias = args_.bias ? std::optional{matrix_of(*args_.bias)} : std::nullopt,
          .residual = args_.residual ? std::optional{slices_.matrix(*args_.residual, slice)} : std::nullopt,
          .activation = args_.activation,
          .gated = args_.gated,
          .device = device()};
}

LinearCall LinearCalls::product(std::int64_t slice, bool quantize_input) const {
  LinearCall call = whole(slice);
  call.quantize_input = quantize_input;
  if (args_.rotary && args_.rotary->columns > 0) {
    const auto& [cos, sin, columns] = *args_.rotary;
    call.rotation = RotationCall{slices_.matrix(cos, slice), slices_.matrix(sin, slice), columns};
  }
  if (args_.pre_activation) {
    call.out = slices_.matrix(*args_.pre_activation, slice);
    call.residual.reset();
    call.activation = Activation::none;
    call.gated = false;
  }
  return call;
}

void LinearCalls::finish(std::int64_t slice, Stream stream) const {
  if (!args_.pre_activation) return;
  const LinearCall call = whole(slice);
  activate({call.activation, call.gated}, slices_.matrix(*args_.pre_activation, slice), call.residual, call.out,
           device(), stream);
}

}  // namespace warpfit::ops
