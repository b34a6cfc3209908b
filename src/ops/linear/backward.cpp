#include <array>
#include <optional>
#include <variant>

#include "ops/activation.hpp"
#include "ops/linear/arguments.hpp"
#include "ops/pointwise.hpp"
#include "ops/row_slices.hpp"
#include "ops/temporary.hpp"
#include "warpfit/error.hpp"
#include "warpfit/linear.hpp"
#include "warpfit/quantize.hpp"

namespace warpfit {
namespace ops {
namespace {

bool is_nonlinear(const LinearGradArgs& args) { return args.activation != Activation::none || args.gated; }

Operands check(const LinearGradArgs& args) {
  Checker checker(Purpose::run);
  Operands operands(checker, args.x, args.weight, args.activation, args.gated);
  checker.add_floats("grad_out", args.grad_out, Access::read, shape_of(operands.like_out()));
  if (args.pre_activation) {
    checker.add_floats("pre_activation", *args.pre_activation, Access::read, shape_of(operands.like_sums()));
  } else if (is_nonlinear(args)) {
    throw Error(ErrorKind::bad_value,
                "pre_activation is missing; with an activation or a gate, expected the one that linear() wrote");
  }
  check_gradient(checker, "grad_x", args.grad_x, operands.x);
  check_gradient(checker, "grad_weight", args.grad_weight, operands.weight);
  if (args.grad_bias) checker.add_floats("grad_bias", *args.grad_bias, Access::write, std::array{operands.n()});
  checker.check_overlaps();
  return operands;
}

/// Whether the tensor is one matrix that families read at full speed in either direction.
bool is_regular(const Tensor& tensor) {
  const std::optional<Tensor> matrix = flattened(tensor);
  return matrix && layout_of(matrix_of(*matrix)).order != Order::strided;
}

/// It also gives the bias its gradient.
void compute_grad_sums(const LinearGradArgs& args, const Tensor& grad_sums, Stream stream) {
  const RowSlices slices({args.grad_out}, {&*args.pre_activation, &grad_sums});
  const bool is_whole = slices.count() == 1;
  for (std::int64_t slice = 0; slice < slices.count(); ++slice) {
    differentiate({args.activation, args.gated}, slices.matrix(*args.pre_activation, slice),
                  slices.matrix(args.grad_out, slice), slices.matrix(grad_sums, slice),
                  is_whole ? args.grad_bias : std::nullopt, grad_sums.device, stream);
  }
  if (args.grad_bias && !is_whole) sum_bias_gradient(matrix_of(*flattened(grad_sums)), *args.grad_bias, stream);
}

void compute_grad_x(const LinearGradArgs& args, const Tensor& grad_sums, Stream stream) {
  std::optional<Temporary> decoded;
  if (const auto* quantized = std::get_if<Quantized>(&args.weight)) {
    dequantize(*quantized, decoded.emplace(unpacked(quantized->data), grad_sums.dtype, stream).tensor(), stream);
  }
  const Tensor& weight = decoded ? decoded->tensor() : std::get<Tensor>(args.weight);
  linear({.x = grad_sums, .weight = transposed(weight), .out = *args.grad_x}, stream);
}

void compute_grad_weight(const LinearGradArgs& args, const Tensor& grad_sums, Stream stream) {
  const auto& x = std::get<Tensor>(args.x);
  std::optional<Temporary> gathered;
  if (!flattened(x)) copy(x, gathered.emplace(x, x.dtype, stream).tensor(), stream);
  linear({.x = transposed(*flattened(grad_sums)),
          .weight = transposed(*flattened(gathered ? gathered->tensor() : x)),
          .out = *args.grad_weight},
         stream);
}

void backward(const LinearGradArgs& args, Stream stream) {
  const Operands operands = check(args);
  if (is_empty(args.grad_out)) {
    for (const auto* gradient : {&args.grad_x, &args.grad_weight, &args.grad_bias}) {
      if (*gradient) fill_with_zeros(**gradient, stream);
    }
    return;
  }
  const bool multiplies = args.grad_x || args.grad_weight;
  if (!multiplies && !args.grad_bias) return;

  // The gradient of x @ weight^T + bias, in the dtype that the products need.
  const DType dtype = multiplies ? operands.x.values.dtype : DType::fp32;
  const bool is_grad_out = !is_nonlinear(args) && is_regular(args.grad_out);
  std::optional<Temporary> computed;
  if (is_nonlinear(args)) {
    compute_grad_sums(args, computed.emplace(operands.like_sums(), dtype, stream).tensor(), stream);
  } else if (!is_grad_out || (multiplies && args.grad_out.dtype != dtype)) {
    copy(args.grad_out, computed.emplace(args.grad_out, dtype, stream).tensor(), stream);
  }
  const Tensor& grad_sums = computed ? computed->tensor() : args.grad_out;

  if (args.grad_x) compute_grad_x(args, grad_sums, stream);
  if (args.grad_weight) compute_grad_weight(args, grad_sums, stream);
  if (args.grad_bias && !is_nonlinear(args)) {
    sum_bias_gradient(matrix_of(*flattened(is_grad_out ? args.grad_out : grad_sums)), *args.grad_bias, stream);
  }
}

}  // namespace
}  // namespace ops

void linear_backward(const LinearGradArgs& args, Stream stream) { ops::backward(args, stream); }

}  // namespace warpfit
