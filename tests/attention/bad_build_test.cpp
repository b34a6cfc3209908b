// FP8 attention on an L4, from a compiler that spoils it.
#include <gmock/gmock.h>

#include "attention/attention_tensors.hpp"
#include "jit/faulty_nvrtc.hpp"
#include "ops/attention/families.hpp"
#include "plan/machine.hpp"
#include "warpfit/warpfit.hpp"

namespace warpfit::testing {
namespace {

using ::testing::HasSubstr;

const AttentionCase kCase{.sizes = {1, 4, 2, 270, 270, 128, 128}, .dtype = DType::e4m3, .options = {.causal = true}};

/// Checks the result.
Decision run_attention() {
  EXPECT_TRUE(AttentionTensors(kCase, 0).runs_right());
  return report().back().decision;
}

std::shared_ptr<const planning::Plan> plan_attention() {
  const AttentionTensors tensors(kCase, 0);
  const ops::AttentionProblem problem = problem_of(call_of(tensors.args.forward, ops::Purpose::plan));
  return planning::Plan::best(ops::attention_request(problem, Device::current(), Toolchain::installed()));
}

TEST(GpuBadAttention, AnL4FallsBackToABundleAndThenToTheNextFamily) {
  // The test's own process must not start CUDA, or its children could not use it.
  if (!is_fresh_process() && (gpu_count() == 0 || !Device::at(0).features.has(Feature::fp8_convert))) {
    GTEST_SKIP() << "no GPU that can stand in for an L4";
  }
  on_new_machine([](const std::filesystem::path& folder) {
    set_variable("WARPFIT_AS", "l4");
    new_process([] {
      use_faulty_nvrtc("wrong");
      const Decision decision = run_attention();
      EXPECT_EQ(decision.chosen->family, "simt");
      EXPECT_THAT(decision.explanation(), HasSubstr("it computes wrong values"));
    });
    use_bundle(folder / "good.bundle", plan_attention);
    use_faulty_nvrtc("wrong");
    const Decision decision = run_attention();
    EXPECT_EQ(decision.chosen->family, "mma");
    EXPECT_EQ(decision.chosen->image, ImageKind::bundled);
    EXPECT_THAT(decision.explanation(), HasSubstr("it computes wrong values"));
  });
}

}  // namespace
}  // namespace warpfit::testing
