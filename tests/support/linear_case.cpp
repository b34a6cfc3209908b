#include "support/linear_case.hpp"

#include <array>
#include <string_view>
#include <utility>

namespace warpfit::testing {
namespace {

using ops::Scaling;

Sizes with_last(Sizes leading, std::int64_t size) {
  leading.push_back(size);
  return leading;
}

TestTensor make(const TensorCase& tensor, const LinearCase& spec, const Sizes& shape, int device) {
  return {tensor.dtype.value_or(spec.dtype), shape, device, tensor.placement};
}

std::optional<TestTensor> make(const std::optional<TensorCase>& tensor, const LinearCase& spec, const Sizes& shape,
                               int device) {
  return tensor ? std::optional{make(*tensor, spec, shape, device)} : std::nullopt;
}

TestOperand make(const OperandCase& operand, const LinearCase& spec, const Sizes& shape, int device,
                 std::mt19937& random) {
  if (operand.scaling == Scaling::none) {
    return TestTensor(spec.dtype, shape, device, operand.placement).fill_uniform(random, spec.positive ? 0 : -1, 1);
  }
  TestQuantized result(shape, operand.scaling, operand.scale_dtype, device, operand.placement,
                       operand.scales_placement);
  result.fill_uniform(random, spec.positive);
  return result;
}

Operand view_of(const TestOperand& operand) {
  return std::visit([](const auto& tensor) -> Operand { return tensor.view(); }, operand);
}

Values values_of(const TestOperand& operand) {
  return std::visit([](const auto& tensor) { return tensor.values(); }, operand);
}

std::optional<Tensor> view_of(const std::optional<TestTensor>& tensor) {
  return tensor ? std::optional{tensor->view()} : std::nullopt;
}

::testing::AssertionResult holds(std::string_view name, const TestTensor& tensor, const Bounded& expected) {
  return matches(tensor.values(), rounded(expected, tensor.view().dtype)) << " in " << name;
}

void print(std::ostream& stream, std::string_view name, const std::optional<TensorCase>& tensor) {
  if (tensor) stream << ", " << name << ' ' << (tensor->dtype ? name_of(*tensor->dtype) : "") << tensor->placement;
}

void print(std::ostream& stream, std::string_view name, const OperandCase& operand) {
  stream << ", " << name << operand.placement;
  if (operand.scaling == Scaling::none) return;
  stream << " as " << in_words(ops::OperandLayout{{DType::e4m3, {}, 16}, operand.scaling, operand.scale_dtype})
         << operand.scales_placement;
}

}  // namespace

DType usual_dtype() {
  const char* gpu = std::getenv("WARPFIT_AS");
  return gpu == nullptr || *gpu == '\0' || Device::named(gpu).features.has(Feature::bf16_tensor_cores) ? DType::bf16
                                                                                                       : DType::fp16;
}

std::ostream& operator<<(std::ostream& stream, const Placement& placement) {
  constexpr std::array kNames{"dense", "padded", "column_major", "spaced", "swapped", "repeated"};
  return stream << '(' << kNames.at(static_cast<int>(placement.arrangement)) << '+' << placement.offset << ')';
}

std::ostream& operator<<(std::ostream& stream, const LinearCase& spec) {
  stream << ::testing::PrintToString(spec.leading) << " n=" << spec.n << " k=" << spec.k << ' ' << name_of(spec.dtype)
         << " activation=" << static_cast<int>(spec.activation) << " gated=" << spec.gated
         << " quantize_input=" << spec.quantize_input << " residual_is_out=" << spec.residual_is_out;
  print(stream, "x", spec.x);
  print(stream, "weight", spec.weight);
  print(stream, "out", spec.out);
  print(stream, "bias", spec.bias);
  print(stream, "residual", spec.residual);
  print(stream, "pre_activation", spec.pre_activation);
  return stream;
}

std::ostream& operator<<(std::ostream& stream, const GradCase& spec) {
  print(stream, "grad_out", spec.grad_out);
  print(stream, "grad_x", spec.x);
  print(stream, "grad_weight", spec.weight);
  print(stream, "grad_bias", spec.bias);
  return stream;
}

LinearTensors::LinearTensors(LinearCase wanted, int device)
    : spec(std::move(wanted)),
      x(make(spec.x, spec, with_last(spec.leading, spec.k), device, random)),
      weight(make(spec.weight, spec, {spec.n, spec.k}, device, random)),
      out(make(spec.out, spec, with_last(spec.leading, spec.gated ? spec.n / 2 : spec.n), device)),
      bias(make(spec.bias, spec, {spec.n}, device)),
      residual(spec.residual_is_out ? out : make(spec.residual, spec, out.shape(), device)),
      pre_activation(make(spec.pre_activation, spec, with_last(spec.leading, spec.n), device)) {
  if (bias) bias->fill_uniform(random, -2, 2);
  if (residual) residual_values_ = residual->fill_uniform(random, -4, 4).values();
}

LinearArgs LinearTensors::args() const {
  return {.x = view_of(x),
          .weight = view_of(weight),
          .out = out.view(),
          .bias = view_of(bias),
          .activation = spec.activation,
          .gated = spec.gated,
          .residual = view_of(residual),
          .quantize_input = spec.quantize_input,
          .pre_activation = view_of(pre_activation)};
}

void LinearTensors::reset_outputs() const {
  out.fill_with_nan();
  if (spec.residual_is_out) out.fill(residual_values_);
  if (pre_activation) pre_activation->fill_with_nan();
}

::testing::AssertionResult LinearTensors::is_right(double fp8_error) const {
  const Sizes x_shape = with_last(spec.leading, spec.k);
  Values input = values_of(x);
  if (spec.quantize_input) {
    const auto [data, scales] = quantized(x_shape, input, Scaling::block_1x128, DType::fp32);
    input = dequantized(x_shape, data, scales, Scaling::block_1x128);
  }
  const bool both_fp8 = spec.quantize_input || spec.x.scaling != Scaling::none;
  Bounded sums =
      product(exactly(x_shape, input), exactly({spec.n, spec.k}, values_of(weight)), both_fp8 ? fp8_error : 0);
  if (bias) sums = plus(sums, bias->values());
  if (pre_activation) {
    if (auto result = holds("pre_activation", *pre_activation, sums); !result) return result << " of " << spec;
    sums = pre_activation->matrix();
  }
  Bounded expected = activated(sums, spec.activation, spec.gated);
  if (residual) expected = plus(expected, residual_values_);
  return holds("out", out, expected) << " of " << spec;
}

::testing::AssertionResult LinearTensors::backward_is_right(const GradCase& grads) {
  const int device = out.view().device;
  const Sizes x_shape = with_last(spec.leading, spec.k);
  const TestTensor grad_out = make(grads.grad_out, spec, out.shape(), device).fill_uniform(random, -1, 1);
  const auto grad_x = make(grads.x, spec, x_shape, device);
  const auto grad_weight = make(grads.weight, spec, {spec.n, spec.k}, device);
  const auto grad_bias = make(grads.bias, spec, {spec.n}, device);
  if (pre_activation) pre_activation->fill_uniform(random, -5, 5);
  linear_backward({grad_out.view(), view_of(x), view_of(weight), spec.activation, spec.gated, view_of(pre_activation),
                   view_of(grad_x), view_of(grad_weight), view_of(grad_bias)});

  // What is computed on the way to a product is rounded to the dtype of x.
  Bounded grad_sums = grad_out.matrix();
  if (pre_activation)
    grad_sums = differentiated(pre_activation->matrix(), grad_sums.values, spec.activation, spec.gated);
  if (pre_activation || grad_out.view().dtype != spec.dtype) grad_sums = rounded(grad_sums, spec.dtype);
  Bounded weights = exactly({spec.n, spec.k}, values_of(weight));
  if (spec.weight.scaling != Scaling::none) weights = rounded(weights, spec.dtype);

  auto result = ::testing::AssertionSuccess();
  if (grad_x) result = holds("grad_x", *grad_x, product(grad_sums, transposed(weights)));
  if (result && grad_weight) {
    result =
        holds("grad_weight", *grad_weight, product(transposed(grad_sums), transposed(exactly(x_shape, values_of(x)))));
  }
  if (result && grad_bias) {
    const Bounded ones = exactly({grad_sums.rows}, Values(grad_sums.rows, 1));
    result = holds("grad_bias", *grad_bias, product(ones, transposed(grad_sums)));
  }
  return result << " of " << spec << grads;
}

}  // namespace warpfit::testing
