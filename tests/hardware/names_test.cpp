#include <gmock/gmock.h>

#include <random>

#include "hardware/architecture.hpp"
#include "hardware/process.hpp"
#include "warpfit/device.hpp"

namespace warpfit::hardware {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string complaint(std::string_view name) {
  return testing::error_of([&] { (void)Device::named(name); });
}

TEST(DeviceNames, UsualSpellingsOfProducts) {
  const std::vector<std::pair<const char*, std::vector<const char*>>> spellings{
      {"T4", {"t4", "Tesla T4", " NVIDIA T4\n", "nvidia-tesla-t4", "NVIDIA T4 Tensor Core GPU"}},
      {"RTX 4090", {"rtx-4090", "rtx4090", "4090", "NVIDIA GeForce RTX 4090", "GeForce RTX™ 4090", "RTX_4090"}},
      {"RTX 5070", {"5070"}},
      {"RTX 5070 Ti", {"5070ti", "RTX 5070 TI"}},
      {"A10", {"a10", "NVIDIA A10"}},
      {"A10G", {"a10g"}},
      {"A100 SXM 80GB", {"a100", "NVIDIA A100-SXM4-80GB", "a100-80g"}},
      {"A100 PCIe 80GB", {"NVIDIA A100 80GB PCIe"}},
      {"A100 40GB", {"NVIDIA A100-PCIE-40GB", "A100 40 GB"}},
      {"V100 SXM2", {"v100", "Tesla V100-SXM2-16GB"}},
      {"H100 SXM", {"h100", "NVIDIA H100 80GB HBM3", "h100-sxm5"}},
      {"H100 PCIe", {"NVIDIA H100 PCIe"}},
      {"H20", {"h20"}},
      {"H200 SXM", {"NVIDIA H200"}},
      {"GH200 96GB", {"NVIDIA GH200 480GB"}},
      {"B300", {"b300", "NVIDIA B300 SXM6 AC"}},
      {"Rubin (VR NVL72)", {"rubin", "Vera Rubin"}},
      {"Jetson AGX Thor", {"thor", "NVIDIA Thor"}},
      {"DGX Spark GB10", {"dgx-spark", "spark", "NVIDIA GB10"}},
      {"RTX PRO 6000 Blackwell", {"rtx-pro-6000", "NVIDIA RTX PRO 6000 Blackwell Workstation Edition"}},
      {"CPU", {"cpu"}}};
  for (const auto& [product, names] : spellings) {
    for (const char* name : names) EXPECT_EQ(Device::named(name).name, product) << name;
  }
}

TEST(DeviceNames, UsualSpellingsOfCapabilities) {
  for (const char* name : {"9.0", "sm_90", "sm90", "SM_90a", "compute_90", "compute_90a", "90", "9.0a", "9.0+PTX",
                           "cc 9.0", "(9, 0)", "compute capability 9.0", "sm-90"}) {
    EXPECT_EQ(Device::named(name).capability, (Version{9, 0})) << name;
  }
  for (const char* name : {"10.3", "sm_103", "sm_103f", "103"}) {
    EXPECT_EQ(Device::named(name).capability, (Version{10, 3})) << name;
  }
  EXPECT_EQ(Device::named("10.7").sms, 212);
  EXPECT_EQ(Device::named("10.1").sms, Device::named("thor").sms);
}

TEST(DeviceNames, AnInventedCapabilityGetsThePortableFeatures) {
  for (const char* name : {"13.0", "sm_130", "10.9", "9.5"}) {
    const Device device = Device::named(name);
    EXPECT_EQ(architecture_name(device), "unknown");
    EXPECT_TRUE(device.features.has(Feature::bf16_tensor_cores)) << name;
    EXPECT_FALSE(device.features.has(Feature::wgmma) || device.features.has(Feature::tcgen05)) << name;
    EXPECT_FALSE(has_run_on(device));
    EXPECT_GT(device.sms * device.bandwidth_gbs * device.clock_ghz * device.shared_bytes_per_block, 0);
  }
}

TEST(DeviceNames, AmbiguousAndUnknownNamesListNearMatches) {
  EXPECT_THAT(complaint("blackwell"), AllOf(HasSubstr("ambiguous"), HasSubstr("B200"), HasSubstr("RTX 5090")));
  EXPECT_THAT(complaint("6000"), AllOf(HasSubstr("ambiguous"), HasSubstr("RTX A6000"), HasSubstr("RTX 6000 Ada")));
  EXPECT_THAT(complaint("h1000"), AllOf(HasSubstr("unknown GPU 'h1000'"), HasSubstr("H100 SXM")));
  EXPECT_THAT(complaint("rtx 4091"), HasSubstr("RTX 4090"));
  EXPECT_THAT(complaint("RTX 3090 Ti"), HasSubstr("nearest: RTX 3090"));
  EXPECT_THAT(complaint(std::string(1'000'000, 'a')), HasSubstr("limit of 100"));
  for (const char* name : {"", "nvidia", "0.0", "sm_0", "9", "9.", "10.10", "9.0.1", "-9.0", "sm_99999999999", "780",
                           "t4,a10", "cuda:", "cuda:-1", "cuda 12.4"}) {
    EXPECT_THAT(complaint(name), HasSubstr("expected a product")) << name;
  }
}

TEST(DeviceNames, CaseAndSeparatorsNeverChangeTheAnswer) {
  std::mt19937 random(1);
  const std::vector<std::string> separators{"", " ", "-", "_", "  ", "\u00a0", "\u2011"};
  for (const Device& device : Device::catalogue()) {
    for (int round = 0; round < 10; ++round) {
      std::string name = random() % 2 == 0 ? "NVIDIA " : "";
      for (const char c : device.name) {
        const auto letter = static_cast<char>(random() % 2 == 0 ? std::toupper(c) : std::tolower(c));
        name += c == ' ' ? separators[random() % separators.size()] : std::string{letter};
      }
      EXPECT_EQ(Device::named(name).name, device.name) << name;
    }
  }
}

TEST(Catalogue, FeaturesAndLimits) {
  const Device rtx5090 = Device::named("rtx 5090");
  EXPECT_FALSE(rtx5090.features.has(Feature::wgmma) || rtx5090.features.has(Feature::tcgen05));
  EXPECT_EQ(rtx5090.shared_bytes_per_block, 101376);
  EXPECT_EQ(Device::named("b300").shared_bytes_per_block, 232448);
  EXPECT_THAT(Device::named("t4").features.names(), ::testing::ElementsAre("fp16_tensor_cores", "load_matrix"));
  EXPECT_FALSE(Device::named("a100").features.has(Feature::fp8_tensor_cores));
  EXPECT_TRUE(Device::named("gtx 1660").features.empty());
  EXPECT_EQ(Device::named("gtx 1660").tensor_flops_per_clock, 0);
  for (const Device& device : Device::catalogue()) {
    EXPECT_NE(architecture_name(device), "unknown") << device.name;
    EXPECT_EQ(has_run_on(device), architecture_name(device) == "Hopper") << device.name;
  }
}

TEST(Versions, AreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_version("12.9", "--nvrtc"), (Version{12, 9}));
  EXPECT_EQ(parse_version("13.0.88", "--nvrtc"), (Version{13, 0}));
  EXPECT_EQ(parse_version("13", "--nvrtc"), (Version{13, 0}));
  for (const char* text : {"", "x", "13.", "-1", "13.0.0.0", "13,0", "99999999999"}) {
    EXPECT_THAT(testing::error_of([&] { (void)parse_version(text, "--nvrtc"); }), HasSubstr("--nvrtc is")) << text;
  }
}

}  // namespace
}  // namespace warpfit::hardware
