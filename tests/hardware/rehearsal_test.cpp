#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "hardware/confinement.hpp"
#include "hardware/driver.hpp"
#include "hardware/fake_driver.hpp"
#include "hardware/process.hpp"
#include "hardware/venue.hpp"
#include "jit/kernel.hpp"
#include "jit/sources.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using hardware::device_for;
using hardware::driver;
using ::testing::HasSubstr;

const FakeGpu kHopper{"NVIDIA H100 80GB HBM3", {9, 0}, 132, 232448};

std::string target_of(std::string_view gpu, Version stand_in, const Toolchain& toolchain = {Version{13, 0}}) {
  Device device = Device::named(gpu);
  device.rehearsed_on = stand_in;
  return std::get<hardware::Target>(hardware::choose_target(device, toolchain, {Feature::fp16_tensor_cores})).name;
}

TEST(Rehearsals, TakeTheChipsOwnPtxOrTheNearestThatRuns) {
  EXPECT_EQ(target_of("t4", {9, 0}), "compute_75");
  EXPECT_EQ(target_of("l4", {9, 0}), "compute_89");
  EXPECT_EQ(target_of("v100", {9, 0}), "compute_75");
  EXPECT_EQ(target_of("v100", {9, 0}, {Version{12, 4}}), "compute_70");
  EXPECT_EQ(target_of("rtx5090", {9, 0}), "compute_90");
  EXPECT_EQ(target_of("a100", {7, 5}), "compute_75");
  EXPECT_EQ(target_of("h200", {9, 0}), "sm_90");
  EXPECT_EQ(target_of("t4", {9, 0}, {Version{13, 4}, Version{13, 0}}), "sm_90");
}

TEST(Rehearsals, ATargetHidesOnlyTheFeaturesThatItCannotReach) {
  const auto seen = [](const char* target, std::string_view gpu) {
    return hardware::seen_through({target}, Device::named(gpu)).features;
  };
  EXPECT_EQ(seen("sm_80", "l4"), Device::named("a100").features);
  EXPECT_TRUE(seen("compute_90", "rtx5090").has(Feature::fp8_mma));
  EXPECT_FALSE(seen("sm_90", "h100").has(Feature::fp8_mma));
  EXPECT_FALSE(seen("sm_90", "h100").has(Feature::wgmma));
}

TEST(Rehearsals, NestAndBelongToTheirThread) {
  in_fresh_process([] {
    use_fake_driver({kHopper});
    {
      const Rehearsal outer("Tesla T4");
      EXPECT_EQ(Device::current().name, "T4");
      EXPECT_EQ(Device::current().rehearsed_on, (Version{9, 0}));
      EXPECT_TRUE(device_for(kHost).is_cpu());
      std::thread([] { EXPECT_EQ(Device::current().name, kHopper.name); }).join();
      {
        const Rehearsal inner("a100", 16);
        EXPECT_EQ(Device::current().sms, 16);
      }
      EXPECT_EQ(Device::current().sms, 40);
    }
    EXPECT_EQ(&Device::current(), &Device::at(0));
  });
}

TEST(Rehearsals, GetNoMoreSharedMemoryThanTheStandInHas) {
  in_fresh_process([] {
    use_fake_driver({{"Small", {8, 6}, 28}});
    const Rehearsal rehearsal("b300");
    EXPECT_EQ(Device::current().shared_bytes_per_block, Device::at(0).shared_bytes_per_block);
  });
}

TEST(Rehearsals, TheVariableIsTheDefaultAndABadOneIsNamed) {
  in_fresh_process([] {
    use_fake_driver({kHopper});
    setenv("WARPFIT_AS", "h1000", 1);
    EXPECT_TRUE(fails_with(ErrorKind::bad_value, "WARPFIT_AS", [] { (void)Device::current(); }));
    setenv("WARPFIT_AS", " RTX 5090 ", 1);
    EXPECT_EQ(Device::current().name, "RTX 5090");
    const Rehearsal none("");
    EXPECT_FALSE(Device::current().rehearsed_on);
  });
}

TEST(Rehearsals, RefuseWhatIsNoGpu) {
  EXPECT_TRUE(fails_with(ErrorKind::bad_value, "expected a GPU", [] { const Rehearsal cpu("cpu"); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_value, "sms is 0", [] { const Rehearsal empty("t4", 0); }));
}

TEST(Rehearsals, LeaveOutTheVendorLibrary) {
  Device t4 = Device::named("t4");
  const LinearTensors tensors({{256}, 256, 256, DType::fp16}, kHost);
  EXPECT_EQ(plan(tensors.args(), t4, {Version{13, 0}}).decision().chosen->family, "cublaslt");
  t4.rehearsed_on = Version{9, 0};
  const LinearPlan rehearsed = plan(tensors.args(), t4, {Version{13, 0}});
  EXPECT_EQ(rehearsed.decision().chosen->family, "mma");
  EXPECT_THAT(rehearsed.explanation(), HasSubstr("rehearsed on capability 9.0"));
}

TEST(GpuRehearsal, RunsOnAsManySmsAsTheChipHas) {
  if (gpu_count() == 0 || !driver().has_green_contexts || Device::at(0).sms <= 40) GTEST_SKIP() << "no GPU to divide";
  constexpr int kMostSms = 1024;
  const hardware::ContextGuard context(0);
  const auto target = hardware::choose_target(Device::at(0), Toolchain::installed(), {});
  const auto kernel =
      jit::Kernel::load(kernel_doing(R"(unsigned sm; asm("mov.u32 %0, %%smid;" : "=r"(sm)); out[sm] = 1;)"),
                        std::get<hardware::Target>(target), 0);
  const TestTensor seen = TestTensor(DType::fp32, {kMostSms}, 0).fill(Values(kMostSms, 0.0));
  const Rehearsal rehearsal("t4");
  {
    const hardware::Confinement confined(device_for(0), 0, nullptr);
    const void* out = seen.view().data;
    kernel.launch({.grid = {20000, 1, 1}, .threads = 1024}, static_cast<const void*>(&out), confined.stream());
    const Rehearsal none("");
    EXPECT_EQ(device_for(0, confined.stream()).sms, 40);
    EXPECT_EQ(device_for(0, nullptr).sms, Device::at(0).sms);
  }
  EXPECT_EQ(std::ranges::count(seen.values(), 1.0), 40);
}

}  // namespace
}  // namespace warpfit::testing
