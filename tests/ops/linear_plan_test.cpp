// What linear decides. The GPUs here are only described.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "hardware/fake_driver.hpp"
#include "hardware/process.hpp"
#include "support/families.hpp"
#include "support/rejection.hpp"

namespace warpfit::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

const Toolchain kCurrent{.nvrtc = Version{13, 0}};

LinearArgs sized(std::int64_t m, DType dtype = DType::fp16, bool fp8 = false) {
  const auto unplaced = [](DType type, std::int64_t rows, std::int64_t columns) {
    return Tensor::contiguous(nullptr, type, {rows, columns});
  };
  LinearArgs args{unplaced(dtype, m, 1024), unplaced(dtype, 2048, 1024), unplaced(dtype, m, 2048)};
  if (fp8) args.weight = Quantized{unplaced(DType::e4m3, 2048, 1024), unplaced(DType::fp32, 16, 8)};
  return args;
}

Decision decided(const LinearArgs& args, std::string_view gpu, const Toolchain& toolchain = kCurrent) {
  return plan(args, Device::named(gpu), toolchain).decision();
}

TEST(LinearPlans, EveryGpuRunsEveryKindOfCallEvenWithNoCompiler) {
  for (const Device& device : Device::catalogue()) {
    for (const LinearArgs& args : {sized(1), sized(4096, DType::fp32), sized(300, DType::bf16, true)}) {
      for (const Toolchain& toolchain : {kCurrent, Toolchain{}}) {
        const Decision decision = plan(args, device, toolchain).decision();
        ASSERT_TRUE(decision.chosen) << decision.explanation();
        EXPECT_LE(decision.chosen->shared_bytes, device.shared_bytes_per_block);
        EXPECT_GT(decision.chosen->estimated_us, 0);
        for (const Rejection& rejection : decision.rejected) {
          EXPECT_FALSE(rejection.reason.empty() || rejection.remedy.empty()) << decision.explanation();
        }
      }
    }
  }
}

TEST(LinearPlans, TheInputIsQuantisedPast64RowsOnFp8TensorCores) {
  const auto notes = [](const LinearArgs& args, std::string_view gpu) { return decided(args, gpu).chosen->notes; };
  EXPECT_THAT(notes(sized(64, DType::bf16, true), "h100"), Contains(HasSubstr("quantize_input=false")));
  EXPECT_THAT(notes(sized(65, DType::bf16, true), "h100"), Contains(HasSubstr("quantize_input=true")));
  EXPECT_THAT(notes(sized(65, DType::bf16, true), "l4"), Contains(HasSubstr("quantize_input=true")));
  LinearArgs args = sized(65, DType::bf16, true);
  EXPECT_THAT(notes(args, "a100"), Contains(HasSubstr("quantize_input=false")));
  EXPECT_THAT(notes(args, "a100"), Contains(HasSubstr("FP8 is emulated")));
  args.quantize_input = true;
  EXPECT_THAT(notes(args, "a100"), Contains(HasSubstr("quantize_input=true")));
}

TEST(LinearPlans, CublasLtTakesOnlyWhatItComputesExactly) {
  LinearArgs args = sized(512);
  EXPECT_EQ(decided(args, "t4").chosen->family, "cublaslt");
  args.activation = Activation::gelu;
  EXPECT_THAT(rejection_of(decided(args, "t4"), "cublaslt").reason, HasSubstr("activation"));
  args.activation = Activation::none;
  args.bias = Tensor::contiguous(nullptr, DType::fp32, {2048});
  EXPECT_THAT(rejection_of(decided(args, "t4"), "cublaslt").reason, HasSubstr("bias is fp32"));
  EXPECT_EQ(rejection_of(decided(sized(512, DType::bf16), "t4"), "cublaslt").remedy, "use fp16");
}

TEST(LinearPlans, ChipsNewerThanTheCompilerGetOurOwnKernels) {
  for (const Version nvrtc : {Version{12, 4}, {12, 9}, {13, 0}, {13, 4}}) {
    for (const std::string_view gpu : {"10.7", "13.0"}) {
      const Decision decision = decided(sized(12, DType::bf16, true), gpu, {.nvrtc = nvrtc});
      ASSERT_TRUE(decision.chosen) << decision.explanation();
      EXPECT_TRUE(decision.chosen->target) << decision.explanation();
      EXPECT_LE(decision.chosen->shared_bytes, decision.device.shared_bytes_per_block);
      EXPECT_LE(decision.chosen->threads, decision.device.threads_per_sm);
    }
  }
}

TEST(LinearPlans, SimtChoosesItsKernelByRowCount) {
  const Only only({"simt"});
  EXPECT_THAT(decided(sized(1), "a10").chosen->config, HasSubstr("8x16x1024"));
  EXPECT_THAT(decided(sized(4096), "a10").chosen->config, HasSubstr("128x128x8"));
  EXPECT_EQ(all_plans(sized(1), Device::named("a10"), kCurrent).size(), 2);
}

TEST(LinearPlans, AcceptOtherRowCountsWithinTheirWorkspace) {
  const Only only({"simt"});
  const LinearPlan planned = plan(sized(512, DType::fp16, true), Device::named("l4"), kCurrent);
  EXPECT_GE(planned.workspace_bytes(), 512 * 1024);
  EXPECT_TRUE(planned.accepts(sized(200, DType::fp16, true)));
  EXPECT_FALSE(planned.accepts(sized(513, DType::fp16, true)));
  EXPECT_FALSE(planned.accepts(sized(50, DType::fp16, true))) << "x would not be quantised";
  EXPECT_FALSE(planned.accepts(sized(200, DType::bf16, true)));
  EXPECT_FALSE(planned.accepts(sized(-1, DType::fp16, true)));
}

TEST(LinearPlans, RunOtherRowCountsAndBetterAlignmentsOnly) {
  const LinearTensors odd({{3}, 8, 8, DType::fp32, {.placement = {.offset = 1}}}, kHost);
  const LinearTensors even({{40}, 8, 8, DType::fp32}, kHost);
  plan(odd.args(), Device::at(kHost)).run(even.args(), nullptr);
  EXPECT_TRUE(even.is_right());
  EXPECT_TRUE(fails_with(ErrorKind::bad_value, "x fp32 4-byte aligned",
                         [&] { plan(even.args(), Device::at(kHost)).run(odd.args(), nullptr); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_value, "the plan expects T4",
                         [&] { plan(even.args(), Device::named("t4"), kCurrent).run(even.args(), nullptr); }));
}

TEST(LinearPlans, TenThousandRowCountsShareAFew) {
  constexpr std::int64_t kMost = 10000;
  const std::vector<float> x(kMost);
  const std::vector<float> out(kMost);
  const float weight = 1;
  reset_report();
  for (std::int64_t m = 1; m <= kMost; ++m) {
    linear({Tensor::contiguous(x.data(), DType::fp32, {m, 1}), Tensor::contiguous(&weight, DType::fp32, {1, 1}),
            Tensor::contiguous(out.data(), DType::fp32, {m, 1})});
  }
  EXPECT_EQ(calls_of("linear"), kMost);
  EXPECT_LT(report().size(), 50);
}

/// An 8x8 tensor for the fake driver, which reads no memory.
Tensor on_fake_gpu(int ordinal, std::uintptr_t slot) {
  return Tensor::contiguous(reinterpret_cast<void*>(slot << 12), DType::fp16, {8, 8}, ordinal);
}

TEST(LinearPlans, EachTensorsOwnDeviceDecides) {
  in_fresh_process([] {
    const FakeDriver& fake = use_fake_driver({{"New", {12, 0}, 170}, {"Old", {8, 6}, 28}});
    const Only only({"simt"});
    for (const int gpu : {1, 0, 1}) linear({on_fake_gpu(gpu, 1), on_fake_gpu(gpu, 2), on_fake_gpu(gpu, 3)});
    ASSERT_EQ(report().size(), 2);
    EXPECT_EQ(report()[0].decision.device.name, "Old");
    EXPECT_EQ(report()[0].calls, 2);
    EXPECT_NE(report()[0].decision.chosen->target, report()[1].decision.chosen->target);
    EXPECT_EQ(fake.launches.size(), 3);
    EXPECT_FALSE(fake.broke_a_capture);
  });
}

TEST(LinearPlans, APlainBackwardIsTwoLaunches) {
  in_fresh_process([] {
    const FakeDriver& fake = use_fake_driver({{"Old", {8, 6}, 28}});
    const Only only({"simt"});
    linear_backward({.grad_out = on_fake_gpu(0, 1),
                     .x = on_fake_gpu(0, 2),
                     .weight = on_fake_gpu(0, 3),
                     .grad_x = on_fake_gpu(0, 4),
                     .grad_weight = on_fake_gpu(0, 5)});
    EXPECT_EQ(fake.launches.size(), 2);
  });
}

TEST(LinearPlans, OnHopperOurKernelsGoFirstExceptInFp32) {
  EXPECT_EQ(decided(sized(512), "h100").chosen->family, "wgmma");
  EXPECT_EQ(decided(sized(1, DType::bf16, true), "h100").chosen->family, "wgmma");
  EXPECT_EQ(decided(sized(512, DType::fp32), "h100").chosen->family, "cublaslt");
}

TEST(LinearPlans, HostCallsLoadNothingOfCuda) {
  in_fresh_process([] {
    LinearTensors tensors({{4}, 8, 8, DType::bf16, {}, {ops::Scaling::per_row}}, kHost);
    linear(tensors.args());
    EXPECT_TRUE(tensors.backward_is_right({.weight = std::nullopt}));
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    for (const char* library : {"libcuda", "libnvrtc", "libcublas"}) EXPECT_THAT(maps.str(), Not(HasSubstr(library)));
  });
}

}  // namespace
}  // namespace warpfit::testing
