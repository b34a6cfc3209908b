// The operations' own kernels, from a compiler that spoils them.
#include <gmock/gmock.h>

#include <algorithm>
#include <tuple>

#include "cli/selftest.hpp"
#include "hardware/driver.hpp"
#include "jit/faulty_nvrtc.hpp"
#include "ops/linear/arguments.hpp"
#include "ops/linear/work.hpp"
#include "plan/machine.hpp"
#include "support/linear_case.hpp"
#include "warpfit/warpfit.hpp"

namespace warpfit::testing {
namespace {

namespace fs = std::filesystem;
using hardware::check;
using hardware::driver;
using ::testing::AllOf;
using ::testing::HasSubstr;

const LinearCase kCase{.leading = {1024}, .n = 512, .k = 512, .dtype = DType::fp16};

planning::Request request_on(const Device& device, const Toolchain& toolchain = Toolchain::installed()) {
  const LinearArgs args = ops::args_for(ops::LinearShape{kCase.leading[0], kCase.n, kCase.k, kCase.dtype});
  return ops::linear_request(ops::problem_of(ops::LinearCalls(args, ops::Purpose::plan).product(0, false)), device,
                             toolchain);
}

/// Runs nothing, and has no memory for a probe.
Decision run_on_fake_gpu(int ordinal) {
  const auto tensor = [&](std::uintptr_t slot) {
    return Tensor::contiguous(reinterpret_cast<void*>(slot << 24), DType::fp16, {2048, 2048}, ordinal);
  };
  linear({tensor(1), tensor(2), tensor(3)});
  return report().back().decision;
}

TEST(BadBuild, EachGpuOfAProcessFallsBackByItself) {
  on_new_machine([](const fs::path&) {
    use_faulty_nvrtc("stub", true);
    use_fake_driver({{"New", {12, 0}, 170, 101376, 14'000'000}, {"Old", {8, 6}, 28}});
    const Only only({"mma", "simt"});
    for (int round = 0; round < 2; ++round) {
      reset_report();
      EXPECT_THAT(run_on_fake_gpu(0).explanation(), AllOf(HasSubstr("runs on simt"), HasSubstr("the PTX lacks")));
      EXPECT_THAT(run_on_fake_gpu(1).explanation(), AllOf(HasSubstr("runs on mma"), HasSubstr("sm_86")));
    }
  });
}

TEST(BadBuild, AWrongKernelOfEitherFamilyPassesTheCheckOfItsInstructions) {
  on_new_machine([](const fs::path&) {
    use_faulty_nvrtc("wrong");
    for (const char* family : {"wgmma", "mma"}) {
      const Only only({family});
      const auto plan =
          planning::Plan::best(request_on(Device::named("h100"), {.nvrtc = Toolchain::installed().nvrtc}));
      const jit::Source source = plan->configuration().sources().back();
      EXPECT_THAT(jit::compile(source, {*plan->decision().chosen->target}).ptx, HasSubstr("injected_wrong"));
    }
  });
}

bool gpu_runs(const std::string& family) {
  // The test's own process must not start CUDA, or its children could not use it.
  if (is_fresh_process()) return true;
  const Only only({family});
  return planning::Plan::best(request_on(Device::current()))->decision().chosen.has_value();
}

/// Checks the result.
Decision run_linear() {
  const LinearTensors tensors(kCase, 0);
  linear(tensors.args());
  EXPECT_TRUE(tensors.is_right());
  return report().back().decision;
}

class GpuBadBuild : public ::testing::TestWithParam<std::tuple<std::string, Fault>> {
 protected:
  void SetUp() override {
    if (!gpu_runs(family())) GTEST_SKIP() << "no GPU that runs " << family();
  }
  static const std::string& family() { return std::get<0>(GetParam()); }
  static const Fault& fault() { return std::get<1>(GetParam()); }
};

TEST_P(GpuBadBuild, FallsBackToABundleAndThenToTheNextFamily) {
  on_new_machine([](const fs::path& folder) {
    const Only only({family(), "simt"});
    new_process([] {
      use_faulty_nvrtc(fault().name);
      const Decision decision = run_linear();
      EXPECT_EQ(decision.chosen->family, "simt");
      EXPECT_THAT(decision.explanation(), HasSubstr(fault().reason));
    });
    use_bundle(folder / "good.bundle", [] { return planning::Plan::best(request_on(Device::current())); });
    use_faulty_nvrtc(fault().name);
    const Decision decision = run_linear();
    EXPECT_EQ(decision.chosen->family, family());
    EXPECT_EQ(decision.chosen->image, ImageKind::bundled);
    EXPECT_THAT(decision.explanation(), HasSubstr(fault().reason));
  });
}

INSTANTIATE_TEST_SUITE_P(Faults, GpuBadBuild,
                         ::testing::Combine(::testing::Values("wgmma", "mma"), ::testing::ValuesIn(kFaults)),
                         [](const auto& it) { return std::get<0>(it.param) + "_" + std::get<1>(it.param).name; });

TEST(GpuBadAttention, Fp8OnAdaFallsBackToTheDefaultBundle) {
  if (!gpu_runs("mma")) GTEST_SKIP() << "no GPU that runs mma";
  in_fresh_process([] {
    const ScratchFolder cache;
    set_variable("WARPFIT_CACHE_DIR", cache.path());
    use_faulty_nvrtc("wrong");
    const Rehearsal rehearsal("l4");
    const cli::Answer answer = cli::run(
        ops::AttentionShape{
            .heads = 8, .kv_heads = 2, .seq = 500, .head_dim = 128, .dtype = DType::e4m3, .causal = true},
        {});
    const cli::Json& plan = answer.json["runs"][0]["plan"];
    EXPECT_TRUE(answer.fine) << answer.text;
    EXPECT_EQ(plan["chosen"]["family"], "mma");
    EXPECT_EQ(plan["chosen"]["image"], "bundled");
    EXPECT_THAT(plan.dump(), HasSubstr("it computes wrong values"));
  });
}

class GpuTrust : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!gpu_runs(GetParam())) GTEST_SKIP() << "no GPU that runs " << GetParam();
  }
};

TEST_P(GpuTrust, AProbeDuringCaptureLeavesItIntactAndIsRecorded) {
  on_new_machine([](const fs::path&) {
    const Only only({GetParam()});
    const hardware::ContextGuard context(0);
    const LinearTensors tensors(kCase, 0);
    CUstream stream = nullptr;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    // A blocking stream, whose capture any use of the default stream would break too.
    check(driver().cuStreamCreate(&stream, CU_STREAM_DEFAULT), "creating a stream");
    check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
    linear(tensors.args(), stream);
    check(driver().cuStreamEndCapture(stream, &graph), "ending the capture");
    check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiating the graph");
    check(driver().cuGraphLaunch(executable, stream), "launching the graph");
    EXPECT_TRUE(tensors.is_right());
    EXPECT_GT(cache_info().verdicts, 0) << report().back().decision.explanation();
  });
}

TEST_P(GpuTrust, SelftestSurvivesATrap) {
  on_new_machine([](const fs::path&) {
    const Only only({GetParam(), "simt"});
    use_faulty_nvrtc("trap", true);
    const cli::Answer answer = cli::run_selftest({.problems = [](const Device& device, const Toolchain& toolchain) {
      return std::vector{request_on(device, toolchain)};
    }});
    const cli::Json& kernels = answer.json["devices"][0]["kernels"];
    const auto count = [&](const char* verdict) {
      return std::ranges::count_if(kernels, [&](const cli::Json& kernel) { return kernel["verdict"] == verdict; });
    };
    EXPECT_EQ(count("crashed"), 1) << answer.text;
    EXPECT_EQ(count("passed"), std::ssize(kernels) - 1) << answer.text;
    EXPECT_EQ(kernels.back()["family"], "simt");
    run_linear();
  });
}

INSTANTIATE_TEST_SUITE_P(Families, GpuTrust, ::testing::Values("wgmma", "mma"),
                         [](const auto& it) { return it.param; });

}  // namespace
}  // namespace warpfit::testing
