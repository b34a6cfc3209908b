#include <gtest/gtest.h>

#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using enum Arrangement;

class Backward : public FamilyTest {
 protected:
  static ::testing::AssertionResult gradients_are_right(const LinearCase& spec, const GradCase& grads = {}) {
    reset_report();
    const auto result = LinearTensors(spec, device()).backward_is_right(grads);
    return result && calls_of("linear") > 0 ? family_ran() : result;
  }
};

constexpr DType kHalf = DType::fp16;

TEST_P(Backward, WithNoActivationIsTwoProductsOfViews) {
  EXPECT_TRUE(gradients_are_right({{2, 68}, 72, 40, kHalf}, {.bias = std::nullopt}));
  EXPECT_EQ(calls_of("linear"), 2);
  ASSERT_EQ(report().size(), 2);
  EXPECT_NE(report()[1].problem.find("x fp16 column-major, weight fp16 column-major"), std::string::npos);
}

TEST_P(Backward, DifferentiatesEachActivationAndGate) {
  for (const Activation activation :
       {Activation::none, Activation::gelu, Activation::gelu_tanh, Activation::silu, Activation::relu}) {
    for (const bool gated : {false, true}) {
      EXPECT_TRUE(gradients_are_right({.leading = {2, 68},
                                       .n = 72,
                                       .k = 40,
                                       .dtype = kHalf,
                                       .activation = activation,
                                       .gated = gated,
                                       .pre_activation = TensorCase{}}));
    }
  }
}

TEST_P(Backward, TakesRowsOfWholeVectorsInSeveralSlabs) {
  EXPECT_TRUE(gradients_are_right({{1043}, 264, 8, kHalf}));
  for (const bool gated : {false, true}) {
    EXPECT_TRUE(gradients_are_right({.leading = {75},
                                     .n = 2 * 264,
                                     .k = 8,
                                     .dtype = kHalf,
                                     .activation = Activation::gelu,
                                     .gated = gated,
                                     .pre_activation = TensorCase{}}));
  }
}

TEST_P(Backward, TakesFp32GradientsUnderAutocast) {
  const TensorCase wide{DType::fp32};
  EXPECT_TRUE(gradients_are_right({{2, 68}, 72, 40, kHalf}, {wide, wide, wide, wide}));
}

TEST_P(Backward, TakesAGradientOfStrideZeroAndAxesThatDoNotFold) {
  EXPECT_TRUE(gradients_are_right({{2, 68}, 72, 40, kHalf}, {.grad_out = {.placement = {repeated}}}));
  const TensorCase apart{.placement = {swapped}};
  EXPECT_TRUE(gradients_are_right({{2, 68}, 72, 40, kHalf, {.placement = {swapped}}}, {apart, apart}));
}

TEST_P(Backward, ReachesXThroughAQuantisedWeight) {
  EXPECT_TRUE(gradients_are_right({{9}, 136, 200, kHalf, {}, {ops::Scaling::block_128x128}}, {.weight = std::nullopt}));
  EXPECT_EQ(calls_of("dequantize"), 1);
}

TEST_P(Backward, SumsTheBiasGradientOverManyRows) {
  const TensorCase wide{DType::fp32};
  EXPECT_TRUE(gradients_are_right({{33 * 32 + 1}, 7, 1, DType::fp32}, {wide, std::nullopt, std::nullopt, wide}));
}

TEST_P(Backward, AnEmptyProductGivesZeroGradients) {
  EXPECT_TRUE(gradients_are_right({{0}, 6, 5}));
  EXPECT_TRUE(gradients_are_right({{3}, 0, 5}));
  EXPECT_TRUE(gradients_are_right({{3}, 6, 0}));
  EXPECT_EQ(calls_of("linear"), 0);
}

TEST_P(Backward, GivesTheSameBitsTwice) {
  std::mt19937 random(3);
  const TestTensor x = TestTensor(kHalf, {3000, 16}, device()).fill_uniform(random, -1, 1);
  const TestTensor weight = TestTensor(kHalf, {24, 16}, device()).fill_uniform(random, -1, 1);
  const TestTensor grad_out = TestTensor(kHalf, {3000, 24}, device()).fill_uniform(random, -1, 1);
  const auto gradients = [&] {
    const TestTensor grad_weight(DType::fp32, {24, 16}, device());
    const TestTensor grad_bias(DType::fp32, {24}, device());
    linear_backward({.grad_out = grad_out.view(),
                     .x = x.view(),
                     .weight = weight.view(),
                     .grad_weight = grad_weight.view(),
                     .grad_bias = grad_bias.view()});
    return std::pair{grad_weight.values(), grad_bias.values()};
  };
  EXPECT_EQ(gradients(), gradients());
}

INSTANTIATE_TEST_SUITE_P(Family, Backward, ::testing::Values("cpu", "simt", "cublaslt", "wgmma", "mma"), family_name);

}  // namespace
}  // namespace warpfit::testing
