#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "hardware/driver.hpp"
#include "hardware/process.hpp"
#include "hardware/venue.hpp"
#include "ops/linear/work.hpp"
#include "plan/plan.hpp"
#include "plan/private_stream.hpp"
#include "support/linear_case.hpp"
#include "warpfit/warpfit.hpp"

namespace warpfit::testing {
namespace {

using hardware::check;
using hardware::driver;

/// Runs `body` in a new process, so that no other test plans by its results.
void with_no_results(const std::function<void()>& body) {
  if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU";
  in_fresh_process([&] {
    const ScratchFolder folder;
    set_variable("WARPFIT_TUNING", folder.path() / "tuning.json");
    const hardware::ContextGuard context(0);
    body();
  });
}

Decision last_decision() { return report().back().decision; }

TEST(TuningOnGpu, ACallIsTunedOnAllOrSomeSmsAndStaysRight) {
  with_no_results([] {
    // Its residual is its output, so a tuner that ran on the caller's tensors would add it twice.
    const LinearTensors tensors({.leading = {70}, .n = 264, .k = 1100, .dtype = DType::fp16, .residual_is_out = true},
                                0);
    for (const int sms : {Device::at(0).sms, 16}) {
      const planning::PrivateStream stream(0, sms);
      tensors.reset_outputs();
      check(driver().cuCtxSynchronize(), "filling the tensors");
      const Tuning tuning;
      linear(tensors.args(), stream.get());
      check(stream.finish(), "running the call");
      EXPECT_TRUE(tensors.is_right());
      EXPECT_GT(last_decision().chosen->measured_us, 0) << last_decision().explanation();
      EXPECT_EQ(last_decision().device.sms, hardware::device_for(0, stream.get()).sms);
    }
  });
}

TEST(TuningOnGpu, AnotherStreamsCaptureSurvivesAndItsOwnCallsAreNotTimed) {
  with_no_results([] {
    const LinearTensors captured({.leading = {9}, .n = 128, .k = 256, .dtype = DType::fp16}, 0);
    const LinearTensors eager({.leading = {9}, .n = 256, .k = 256, .dtype = DType::fp16}, 0);
    std::array<CUstream, 2> streams{};
    for (CUstream& stream : streams) check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "making a stream");
    check(driver().cuCtxSynchronize(), "filling the tensors");

    const Tuning tuning;
    check(driver().cuStreamBeginCapture(streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
    linear(captured.args(), streams[0]);
    EXPECT_EQ(last_decision().chosen->measured_us, std::nullopt);
    linear(eager.args(), streams[1]);
    EXPECT_GT(last_decision().chosen->measured_us, 0);
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    check(driver().cuStreamEndCapture(streams[0], &graph), "ending the capture");
    check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiating the graph");
    check(driver().cuGraphLaunch(executable, streams[0]), "replaying the graph");
    check(driver().cuCtxSynchronize(), "running the calls");
    EXPECT_TRUE(captured.is_right());
    EXPECT_TRUE(eager.is_right());
  });
}

TEST(SampleOnGpu, RaisesNoFalseAlarmForAnyFamily) {
  if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU";
  const planning::PrivateStream stream(0);
  for (const ops::LinearShape& shape : std::vector<ops::LinearShape>{
           {.m = 3, .n = 1001, .k = 1003, .dtype = DType::fp16, .bias = true},
           {.m = 4096, .n = 2304, .k = 768, .activation = Activation::gelu, .gated = true},
           {.m = 16, .n = 2048, .k = 16384, .format = Format::fp8, .residual = true},
           {.m = 300, .n = 520, .k = 7171, .dtype = DType::fp32, .format = Format::fp8, .quantize_input = true}}) {
    const planning::Request request =
        ops::job_for(shape)(Device::current(), Toolchain::installed(), ops::Sizes::given).front();
    const auto probe = request.sample(planning::SampleSize::probe, 0, stream.get());
    const auto full = request.sample(planning::SampleSize::full, 0, stream.get());
    std::map<std::string, int> tried;
    for (const auto& plan : planning::Plan::all(request)) {
      const Choice& choice = *plan->decision().chosen;
      if (++tried[choice.family] > 2) continue;
      for (planning::Sample* sample : {probe.get(), full.get()}) {
        EXPECT_EQ(sample->fault_of(plan->configuration(), plan->kernels(0)), std::nullopt)
            << in_words(shape) << " on " << choice.family << ": " << choice.config;
      }
    }
  }
}

}  // namespace
}  // namespace warpfit::testing
