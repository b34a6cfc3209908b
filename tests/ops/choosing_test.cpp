// Which kernel linear gets on the GPUs and toolchains that have broken other libraries. The GPUs are only described.
#include <gmock/gmock.h>

#include "hardware/process.hpp"
#include "jit/bundle.hpp"
#include "jit/image.hpp"
#include "ops/linear/work.hpp"
#include "support/rejection.hpp"
#include "warpfit/report.hpp"

namespace warpfit::testing {
namespace {

using ops::LinearShape;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr Toolchain kCurrent{.nvrtc = Version{13, 0}};

/// No vendor library takes these two whole.
constexpr LinearShape kGated{
    .m = 4096, .n = 2304, .k = 768, .dtype = DType::fp16, .activation = Activation::gelu, .gated = true};
constexpr LinearShape kFp8{.m = 64, .n = 2048, .k = 7168, .dtype = DType::fp16, .format = Format::fp8};

Decision decided(const LinearShape& shape, const Device& device, const Toolchain& toolchain = kCurrent) {
  return plan(ops::args_for(shape), device, toolchain).decision();
}

Choice chosen(const LinearShape& shape, std::string_view gpu, const Toolchain& toolchain = kCurrent) {
  return decided(shape, Device::named(gpu), toolchain).chosen.value();
}

std::vector<planning::Option> options_for(const LinearShape& shape, std::string_view gpu, const Toolchain& toolchain) {
  return planning::rank(ops::job_for(shape)(Device::named(gpu), toolchain, ops::Sizes::given).at(0)).options;
}

TEST(Choosing, AnRtx5090GetsNoWideInstructionsAndFitsItsSharedMemory) {
  for (const LinearShape& shape : {kGated, kFp8, LinearShape{.m = 4096, .n = 4096, .k = 4096, .format = Format::fp8}}) {
    const std::vector<planning::Option> options = options_for(shape, "RTX 5090", kCurrent);
    for (const planning::Option& option : options)
      EXPECT_LE(option.choice.shared_bytes, 101376) << option.choice.config;
    const planning::Option& best = options.at(0);
    EXPECT_EQ(best.choice.family, "mma");
    EXPECT_EQ(best.choice.target, "sm_120");
    if (Toolchain::installed().nvrtc < Version{12, 8}) continue;
    EXPECT_THAT(jit::compile(best.configuration->sources().back(), {"compute_120"}).ptx,
                AllOf(HasSubstr("mma.sync"), Not(HasSubstr("wgmma.")), Not(HasSubstr("tcgen05."))));
  }
}

TEST(Choosing, AChipNewerThanTheCompilerGetsAnOlderTargetAndTheCompilerIsNamed) {
  const Choice rubin = chosen(kFp8, "rubin");
  EXPECT_EQ(rubin.family, "mma");
  EXPECT_EQ(rubin.target, "sm_100f");
  EXPECT_THAT(rubin.notes, Contains(HasSubstr("NVRTC 13.0")));
  const Choice spark = chosen(kFp8, "DGX Spark", {.nvrtc = Version{12, 8}});
  EXPECT_EQ(spark.family, "mma");
  EXPECT_EQ(spark.target, "sm_120");
  EXPECT_THAT(spark.notes, Contains(HasSubstr("NVRTC 12.8")));
}

TEST(Choosing, ThorFollowsItsRenamingAndNeverGetsAFamilyImageOfAnotherChip) {
  EXPECT_EQ(chosen(kFp8, "thor", {.nvrtc = Version{12, 9}}).target, "sm_101");
  EXPECT_EQ(chosen(kFp8, "thor").target, "sm_110");
  for (const Toolchain& toolchain : {Toolchain{.nvrtc = Version{12, 9}}, kCurrent, Toolchain{}}) {
    for (const planning::Option& option : options_for(kFp8, "thor", toolchain)) {
      EXPECT_THAT(option.choice.target.value_or(""), Not(HasSubstr("sm_100")));
    }
  }
}

TEST(Choosing, AV100WithOnlyNvrtc13RunsBuiltInKernelsAndSaysWhatIsFaster) {
  in_fresh_process([] {
    // A default bundle that NVRTC 12 built would serve it.
    set_variable("WARPFIT_BUNDLE", "off");
    const Decision decision = decided(kFp8, Device::named("v100"));
    EXPECT_EQ(decision.chosen.value().family, "simt");
    EXPECT_THAT(rejection_of(decision, "mma").reason, HasSubstr("NVRTC 13.0 no longer compiles"));
    EXPECT_THAT(rejection_of(decision, "mma").remedy, HasSubstr("NVRTC 12 would be faster"));
    EXPECT_EQ(chosen(kFp8, "v100", {.nvrtc = Version{12, 9}}).target, "sm_70");
  });
}

TEST(Choosing, ACompilerNewerThanTheDriverGivesOnlyCubins) {
  constexpr Toolchain kAhead{.nvrtc = Version{13, 3}, .driver = Version{13, 0}};
  for (const Device& device : Device::catalogue()) {
    if (device.capability < Version{7, 5} || !device.features.has(Feature::fp16_tensor_cores)) continue;
    const Choice choice = decided(kGated, device, kAhead).chosen.value();
    EXPECT_EQ(choice.image, ImageKind::compiled) << device.name;
    EXPECT_THAT(choice.target.value(), ::testing::StartsWith("sm_")) << device.name;
  }
  EXPECT_NE(chosen(kGated, "13.0", kAhead).image, ImageKind::compiled) << "only PTX reaches it";
}

TEST(Choosing, Fp8WeightsRunOnTensorCoresWithoutFp8AndSayWhatIsEmulated) {
  for (const std::string_view gpu : {"a100", "t4"}) {
    const Choice choice = chosen(kFp8, gpu);
    EXPECT_EQ(choice.family, "mma");
    EXPECT_THAT(choice.notes, Contains(HasSubstr("FP8 is emulated")));
    EXPECT_EQ(plan(ops::args_for(kFp8), Device::named(gpu), kCurrent).workspace_bytes(), 0U) << "no decoded copy";
  }
  EXPECT_THAT(chosen({.m = 512, .n = 1024, .k = 512, .format = Format::fp8}, "l4").notes,
              Not(Contains(HasSubstr("emulated"))));
}

TEST(Choosing, Bf16OnAT4IsNotSqueezedIntoFp16) {
  const Decision decision = decided({.m = 512, .n = 1024, .k = 512}, Device::named("t4"));
  EXPECT_EQ(decision.chosen.value().family, "simt");
  EXPECT_THAT(rejection_of(decision, "mma").reason, HasSubstr("bf16"));
  EXPECT_EQ(rejection_of(decision, "mma").remedy, "use fp16");
}

TEST(Choosing, AGtx1660IsNotGivenTheSpeedOfTensorCores) {
  const Device device = Device::named("GTX 1660");
  const Decision decision = decided(kGated, device);
  EXPECT_EQ(decision.chosen.value().family, "simt");
  EXPECT_THAT(rejection_of(decision, "mma").reason, HasSubstr("fp16_tensor_cores"));
  const double flops_per_us = device.sms * device.fp32_flops_per_clock * device.clock_ghz * 1e3;
  EXPECT_GE(decision.chosen->estimated_us, 2.0 * kGated.m * kGated.n * kGated.k / flops_per_us);
}

TEST(Choosing, SixteenSmsKeepTheFamilyAndChangeTheEstimate) {
  for (const std::string_view gpu : {"a100", "h100"}) {
    Device slice = Device::named(gpu);
    const Choice whole = decided(kGated, slice).chosen.value();
    slice.sms = 16;
    const Choice part = decided(kGated, slice).chosen.value();
    EXPECT_EQ(part.family, whole.family);
    EXPECT_GT(part.estimated_us, 4 * whole.estimated_us);
  }
}

std::vector<LinearShape> calls_for_tensor_cores(const Device& device) {
  std::vector<LinearShape> shapes;
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    if (dtype == DType::bf16 && !device.features.has(Feature::bf16_tensor_cores)) continue;
    for (const std::int64_t m : {1, 16, 65, 5000}) {
      shapes.push_back({.m = m, .n = 1002, .k = 1003, .dtype = dtype, .activation = Activation::silu, .gated = true});
      shapes.push_back({.m = m, .n = 512, .k = 256, .dtype = dtype, .format = Format::fp8, .bias = true});
    }
  }
  return shapes;
}

TEST(DefaultBundle, GivesEveryTensorCoreGpuMmaWithNoCompiler) {
  const std::span<const jit::BundleInfo> bundles = jit::Bundles::loaded().opened();
  if (bundles.empty()) GTEST_SKIP() << "the target warpfit_default_bundle is not built";
  EXPECT_LT(std::filesystem::file_size(bundles.back().path), 5U << 20);
  const Only only({"mma"});
  std::vector<Device> devices = Device::catalogue();
  std::erase_if(devices, [](const Device& it) { return !it.features.has(Feature::fp16_tensor_cores); });
  devices.push_back(Device::named("13.0"));
  for (Device device : devices) {
    for (const std::optional<Version> stand_in : {std::optional<Version>{}, {Version{9, 0}}}) {
      // NVRTC 13, which builds it, cannot write for a real Volta.
      if (!stand_in && device.capability < Version{7, 5}) continue;
      device.rehearsed_on = stand_in;
      for (const LinearShape& shape : calls_for_tensor_cores(device)) {
        const Decision decision = decided(shape, device, {});
        ASSERT_TRUE(decision.chosen) << in_words(shape) << decision.explanation();
        EXPECT_EQ(decision.chosen->bundle, "the default bundle");
      }
    }
  }
}

}  // namespace
}  // namespace warpfit::testing
