#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <vector>

#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ops::Scaling;
using enum Arrangement;

/// An index that shrinks toward 0, so each list below starts with its simplest choice.
template <class Value>
Value one_of(const std::vector<Value>& choices) {
  return choices[*rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, choices.size()))];
}

bool one_in(std::size_t odds) {
  std::vector<int> choices(odds);
  choices.back() = 1;
  return one_of(choices) == 1;
}

DType any_float() { return one_of<DType>({DType::bf16, DType::fp16, DType::fp32}); }

Scaling any_scaling() {
  return one_of<Scaling>({Scaling::block_128x128, Scaling::block_1x128, Scaling::per_row, Scaling::per_tensor});
}

Placement any_placement(bool is_input) {
  if (!one_in(2)) return {};
  return {one_of<Arrangement>({dense, padded, column_major, spaced, swapped, is_input ? repeated : column_major}),
          one_of<int>({0, 0, 1, 2, 3})};
}

TensorCase any_tensor(bool is_input) {
  return {one_in(3) ? std::optional{any_float()} : std::nullopt, any_placement(is_input)};
}

std::optional<TensorCase> perhaps_tensor(std::size_t odds, bool is_input) {
  return one_in(odds) ? std::optional{any_tensor(is_input)} : std::nullopt;
}

OperandCase any_operand(bool is_quantized) {
  if (!is_quantized) return {.placement = any_placement(true)};
  return {any_scaling(), any_placement(true), one_of<DType>({DType::fp32, DType::e8m0}), any_placement(true)};
}

Sizes any_leading() { return one_of<Sizes>({{1}, {}, {5}, {8}, {17}, {2, 3}, {3, 2, 4}, {64}, {129}, {2, 70}}); }

LinearCase any_case() {
  LinearCase spec{any_leading(), one_of<int>({8, 1, 3, 24, 65, 130}), one_of<int>({16, 1, 7, 64, 100, 129, 256, 388}),
                  any_float()};
  // Past the depth that a kernel stages at once.
  if (spec.n < 30 && one_in(4)) spec.k += 2048;
  spec.gated = one_in(4);
  if (spec.gated) spec.n *= 2;
  if (one_in(2)) {
    spec.activation = one_of<Activation>({Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu});
  }
  spec.weight = any_operand(one_in(2));
  spec.x = any_operand(false);
  return spec;
}

class Property : public FamilyTest {
 protected:
  /// Seeded. A wgmma case compiles kernels of its own, so it gets fewer, and those that compile are not shrunk.
  template <class Body>
  static void holds_for(int cases, int wgmma_cases, const Body& body) {
    rc::detail::TestParams params;
    params.seed = 2;
    params.maxSuccess = family() == "wgmma" ? wgmma_cases : cases;
    params.disableShrinking = is_compiled();
    const auto result = rc::detail::checkTestable(body, rc::detail::TestMetadata{}, params);
    rc::detail::FailureResult failure;
    result.match(failure);
    EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << failure.description;
  }

  static void require(const ::testing::AssertionResult& result) {
    if (!result) RC_FAIL(result.message());
  }
};

TEST_P(Property, LinearMatchesTheReference) {
  holds_for(300, 50, [] {
    LinearCase spec = any_case();
    if (spec.weight.scaling != Scaling::none && one_in(3)) {
      spec.x = any_operand(true);
    } else if (spec.weight.scaling != Scaling::none) {
      spec.quantize_input = one_in(2);
    }
    spec.out = any_tensor(false);
    spec.bias = perhaps_tensor(2, true);
    spec.residual = perhaps_tensor(3, true);
    spec.residual_is_out = spec.residual && one_in(2);
    spec.pre_activation = perhaps_tensor(5, false);
    require(runs_right(spec));
  });
}

TEST_P(Property, BackwardMatchesTheReference) {
  holds_for(80, 6, [] {
    LinearCase spec = any_case();
    if (is_compiled() && !has_tensor_cores_for(spec.dtype)) spec.dtype = usual_dtype();
    if (spec.gated || spec.activation != Activation::none) spec.pre_activation = any_tensor(true);
    GradCase grads{any_tensor(true), any_tensor(false), perhaps_tensor(2, false), perhaps_tensor(2, false)};
    if (spec.weight.scaling != Scaling::none) grads.weight.reset();
    require(LinearTensors(spec, device()).backward_is_right(grads));
  });
}

TEST_P(Property, QuantizeAndDequantizeAreExact) {
  holds_for(100, 8, [] {
    Sizes shape = any_leading();
    shape.push_back(one_of<int>({128, 1, 6, 129, 300}));
    const Scaling scaling = any_scaling();
    Placement data_placement = any_placement(false);
    if (scales_shape(shape, scaling).empty() && data_placement.arrangement == swapped) data_placement = {};
    const auto scale_dtype = one_of<DType>({DType::fp32, DType::e8m0});
    const TestQuantized out(shape, scaling, scale_dtype, device(), data_placement, any_placement(false));
    const DType dtype = any_float();
    const TestTensor x(dtype, shape, device(), any_placement(true));
    const auto range = one_of<double>({1, 1e-3, 3e4});
    std::mt19937 random(6);
    x.fill_uniform(random, -range, range);

    quantize(x.view(), out.view());
    const QuantizedValues expected = quantized(shape, x.values(), scaling, scale_dtype);
    require(matches(out.scales.values(), exactly({std::ssize(expected.scales)}, expected.scales)) << " in scales");
    require(matches(out.data.values(), exactly(shape, expected.data)));

    const DType restored_dtype = any_float();
    const TestTensor restored(restored_dtype, shape, device(), any_placement(false));
    dequantize(out.view(), restored.view());
    require(matches(restored.values(), rounded(rounded(exactly(shape, out.values()), DType::fp32), restored_dtype)));
  });
}

INSTANTIATE_TEST_SUITE_P(Family, Property, ::testing::Values("cpu", "simt", "cublaslt", "wgmma", "mma"), family_name);

}  // namespace
}  // namespace warpfit::testing
