// Runs every configuration of the tensor-core families, not only the one that the planner picks for a small test.
#include <gtest/gtest.h>

#include "in_parallel.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ops::Scaling;

constexpr OperandCase kBlocks{Scaling::block_128x128};
constexpr OperandCase kTransposed{.placement = {Arrangement::column_major}};

class EveryPlan : public FamilyTest {
 protected:
  /// Planned for few SMs, a block walks several tiles even of a small product.
  static void run_each(const LinearCase& spec, bool few_sms) {
    const LinearTensors tensors(spec, device());
    Device planned = gpu();
    if (few_sms) planned.sms = 2;
    const std::vector<LinearPlan> plans = all_plans(tensors.args(), planned);
    ASSERT_GT(plans.size(), 1);
    in_parallel(plans, [](const LinearPlan& each) { each.prepare(); });
    for (const LinearPlan& each : plans) ASSERT_TRUE(plan_runs_right(each, tensors));
  }
};

TEST_P(EveryPlan, WalksRaggedTiles) { run_each({.leading = {270}, .n = 296, .k = 264}, true); }

TEST_P(EveryPlan, AddsBiasAndResidualInPlace) {
  run_each({.leading = {270}, .n = 136, .k = 328, .bias = TensorCase{}, .residual_is_out = true}, true);
}

TEST_P(EveryPlan, GatesUnalignedHalves) {
  run_each({.leading = {131}, .n = 2 * 171, .k = 72, .activation = Activation::gelu, .gated = true}, true);
}

TEST_P(EveryPlan, StaysInsideAlignedRowsThatEndOffAlignment) {
  constexpr Placement kPadded{Arrangement::padded};
  run_each({.leading = {70},
            .n = 197,
            .k = 69,
            .x = {.placement = kPadded},
            .weight = {.placement = kPadded},
            .out = {.placement = kPadded}},
           true);
}

TEST_P(EveryPlan, ReadsTransposedOperands) {
  run_each({.leading = {264}, .n = 200, .k = 150, .x = kTransposed, .weight = kTransposed, .out = {DType::fp32}}, true);
}

TEST_P(EveryPlan, ScalesAnOddNumberOfBlocks) {
  run_each({.leading = {261}, .n = 296, .k = 320, .weight = kBlocks, .quantize_input = true}, true);
}

TEST_P(EveryPlan, GatesScaledHalves) {
  run_each({.leading = {140},
            .n = 2 * 192,
            .k = 256,
            .x = {Scaling::block_1x128},
            .weight = {.scaling = Scaling::block_128x128, .scale_dtype = DType::e8m0},
            .bias = TensorCase{},
            .activation = Activation::silu,
            .gated = true},
           true);
}

TEST_P(EveryPlan, SplitsEachKindOfProduct) {
  for (const std::int64_t rows : {3, 41}) {
    run_each({.leading = {rows}, .n = 200, .k = 584, .dtype = DType::fp16}, false);
    run_each({.leading = {rows}, .n = 200, .k = 1104, .weight = kBlocks, .bias = TensorCase{}}, false);
    run_each({.leading = {rows}, .n = 200, .k = 1104, .weight = kBlocks, .quantize_input = true, .gated = true}, false);
    run_each({.leading = {rows}, .n = 200, .k = 1104, .x = {Scaling::block_1x128}, .weight = kBlocks}, false);
  }
  run_each({.leading = {100}, .n = 136, .k = 1104, .weight = kBlocks, .residual = TensorCase{}}, false);
}

INSTANTIATE_TEST_SUITE_P(Family, EveryPlan, ::testing::Values("wgmma", "mma"), family_name);

}  // namespace
}  // namespace warpfit::testing
