#include "hardware/target.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace warpfit::hardware {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using enum Feature;

/// The target's name, or the reason and remedy.
std::string text_of(const std::variant<Target, Refusal>& choice) {
  if (const auto* refusal = std::get_if<Refusal>(&choice)) return refusal->reason + "; " + refusal->remedy;
  return std::get<Target>(choice).name;
}

std::string choose(std::string_view gpu, Version nvrtc, FeatureSet needs = {}, std::optional<Version> driver = {}) {
  return text_of(choose_target(Device::named(gpu), {.nvrtc = nvrtc, .driver = driver}, needs));
}

std::vector<std::string> names_of(const std::vector<Target>& targets) {
  std::vector<std::string> names;
  names.reserve(targets.size());
  for (const Target& target : targets) names.push_back(target.name);
  return names;
}

std::vector<std::string> running_on(std::string_view gpu) { return names_of(targets_that_run(Device::named(gpu))); }

TEST(ChooseTarget, TheChipsOwnTargetComesFirst) {
  EXPECT_EQ(choose("t4", {13, 0}), "sm_75");
  EXPECT_EQ(choose("h100", {12, 4}, {tma, clusters}), "sm_90");
  EXPECT_EQ(choose("h100", {12, 0}, {wgmma, tma}), "sm_90a");
  EXPECT_EQ(choose("b300", {13, 0}, {tcgen05}), "sm_103a");
  EXPECT_EQ(choose("rubin", {13, 4}), "sm_107");
}

TEST(ChooseTarget, AChipNewerThanTheCompilerGetsAnOlderTarget) {
  EXPECT_EQ(choose("rubin", {13, 0}), "sm_100f");
  EXPECT_EQ(choose("rubin", {13, 0}, {tcgen05}), "sm_100f");
  EXPECT_EQ(choose("rubin", {12, 8}), "sm_100");
  EXPECT_EQ(choose("rubin", {12, 4}), "compute_90");
  EXPECT_EQ(choose("dgx spark", {12, 8}), "sm_120");
  EXPECT_EQ(choose("rtx 5090", {12, 4}, {bf16_tensor_cores}), "compute_90");
}

TEST(ChooseTarget, AComplaintNamesTheCompilerNotTheGpu) {
  EXPECT_THAT(choose("rubin", {12, 8}, {tcgen05}),
              AllOf(HasSubstr("NVRTC 12.8 is too old"), HasSubstr("install NVRTC 12.9"), Not(HasSubstr("lacks"))));
  EXPECT_THAT(choose("t4", {11, 8}), HasSubstr("install NVRTC 12.0"));
  EXPECT_THAT(text_of(choose_target(Device::named("h100"), {}, {wgmma})),
              AllOf(HasSubstr("NVRTC"), HasSubstr("pip install")));
}

TEST(ChooseTarget, AMissingFeatureIsNamed) {
  EXPECT_THAT(choose("rtx 5090", {13, 0}, {wgmma, tma}), HasSubstr("RTX 5090 lacks wgmma;"));
  EXPECT_THAT(choose("rtx 5090", {13, 0}, {tcgen05}), HasSubstr("lacks tcgen05"));
  EXPECT_THAT(choose("b200", {13, 0}, {wgmma}), HasSubstr("lacks wgmma"));
  EXPECT_THAT(choose("gtx 1660", {13, 0}, {fp16_tensor_cores}), HasSubstr("lacks fp16_tensor_cores"));
  EXPECT_THAT(choose("cpu", {13, 0}), HasSubstr("CPU"));
  EXPECT_THAT(choose("6.1", {12, 4}), HasSubstr("7.0 or later"));
}

TEST(ChooseTarget, ThorFollowsItsRename) {
  for (const char* thor : {"thor", "10.1"}) {
    EXPECT_EQ(choose(thor, {12, 9}), "sm_101");
    EXPECT_EQ(choose(thor, {13, 0}), "sm_110");
    EXPECT_EQ(choose(thor, {13, 0}, {tcgen05}), "sm_110a");
    EXPECT_THAT(running_on(thor), ::testing::Each(Not(HasSubstr("sm_100"))));
  }
}

TEST(ChooseTarget, VoltaNeedsNvrtc12) {
  EXPECT_EQ(choose("v100", {12, 9}), "sm_70");
  EXPECT_THAT(choose("v100", {13, 0}), AllOf(HasSubstr("NVRTC 13.0 no longer"), HasSubstr("NVRTC 12 would be faster")));
}

TEST(ChooseTarget, NeverWhatTheDriverCannotLoad) {
  EXPECT_EQ(choose("rubin", {13, 3}, {}, Version{13, 0}), "sm_100f");
  EXPECT_EQ(choose("h100", {12, 9}, {}, Version{13, 0}), "sm_90");
  EXPECT_EQ(choose("13.0", {13, 0}, {}, Version{13, 0}), "compute_121");
  EXPECT_THAT(choose("13.0", {13, 3}, {}, Version{13, 0}), HasSubstr("NVRTC 13.3 writes PTX that a CUDA 13.0 driver"));
  EXPECT_THAT(choose("h100", {13, 0}, {}, Version{12, 4}), HasSubstr("NVRTC 13.0 writes cubins that a CUDA 12.4"));
  EXPECT_THAT(choose("t4", {12, 0}, {}, Version{11, 8}), HasSubstr("only CUDA 11.8"));
}

TEST(ChooseTarget, EveryCapabilityKnownOrNotGetsATargetThatRunsThere) {
  for (int number = 75; number < 150; ++number) {
    const Device device = Device::named(fmt::format("sm_{}", number));
    for (const Version nvrtc : {Version{12, 0}, {12, 8}, {12, 9}, {13, 0}, {13, 4}, {14, 0}}) {
      const auto choice = choose_target(device, {.nvrtc = nvrtc}, {fp16_tensor_cores});
      ASSERT_TRUE(std::holds_alternative<Target>(choice)) << text_of(choice);
      const auto& target = std::get<Target>(choice);
      const int chosen = std::stoi(target.name.substr(target.name.find('_') + 1));
      const bool is_thor = number == 101 || number == 110;
      EXPECT_TRUE(is_thor || chosen <= number) << number << " " << target.name;
      EXPECT_TRUE(is_thor || target.is_ptx() || chosen / 10 == number / 10) << number << " " << target.name;
    }
  }
}

TEST(TargetsThatRun, FollowTheCubinRules) {
  EXPECT_THAT(running_on("t4"), ElementsAre("sm_75", "sm_70"));
  EXPECT_THAT(running_on("l4"), ElementsAre("sm_89", "sm_86", "sm_80"));
  EXPECT_THAT(running_on("orin"), ElementsAre("sm_87"));
  EXPECT_THAT(running_on("h100"), ElementsAre("sm_90", "sm_90a"));
  EXPECT_THAT(running_on("b300"), ElementsAre("sm_103", "sm_103a", "sm_103f", "sm_100f", "sm_100"));
  EXPECT_THAT(running_on("gb10"), AllOf(Contains("sm_120f"), Not(Contains("sm_120a"))));
  EXPECT_THAT(running_on("13.0"), ElementsAre());
  EXPECT_THAT(running_on("cpu"), ElementsAre());
}

TEST(PrebuiltTargets, CoverEveryGpuAndDriver) {
  EXPECT_THAT(names_of(portable_targets({12, 4})), ElementsAre("sm_70", "sm_80", "sm_90", "compute_70"));
  std::vector<Target> built = portable_targets({13, 0});
  EXPECT_THAT(names_of(built), ElementsAre("sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_75"));
  std::string ptx = "// notes\n.version 9.0\n.target sm_75\n.address_size 64\n";
  built.back() = make_portable(ptx);
  EXPECT_EQ(ptx, "// notes\n.version 8.0\n.target sm_70\n.address_size 64\n");

  const auto prebuilt = [&](std::string_view gpu, Version driver) {
    return text_of(choose_prebuilt(Device::named(gpu), {.driver = driver}, built, {13, 0}));
  };
  EXPECT_EQ(prebuilt("h100", {13, 0}), "sm_90");
  EXPECT_EQ(prebuilt("rtx 4090", {13, 0}), "sm_80");
  EXPECT_EQ(prebuilt("rubin", {13, 4}), "sm_100");
  EXPECT_EQ(prebuilt("h100", {12, 4}), "compute_70");
  for (const char* gpu : {"v100", "orin", "thor", "13.0"}) EXPECT_EQ(prebuilt(gpu, {13, 0}), "compute_70") << gpu;
}

TEST(ChooseTarget, PortablePtxLosesTheHintsThatOldDriversRefuse) {
  std::string ptx = "\n.version 9.0\n.target sm_75\n.pragma \"used_bytes_mask 15\";\n.pragma \"nounroll\";\nret;\n";
  std::ignore = make_portable(ptx);
  EXPECT_EQ(ptx, "\n.version 8.0\n.target sm_70\n\n.pragma \"nounroll\";\nret;\n");
}

}  // namespace
}  // namespace warpfit::hardware
