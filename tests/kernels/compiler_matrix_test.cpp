// Plans and compiles for every architecture under each NVRTC that scripts/setup installs. It needs no GPU.
#include <gmock/gmock.h>

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <functional>
#include <map>
#include <regex>

#include "hardware/architecture.hpp"
#include "hardware/process.hpp"
#include "jit/image.hpp"
#include "jit/parallel.hpp"
#include "ops/attention/describe.hpp"
#include "ops/linear/work.hpp"

namespace warpfit::testing {
namespace {

namespace fs = std::filesystem;
using hardware::Target;

constexpr int kRegistersPerSm = 65536;
constexpr int kMostThreadsPerBlock = 1024;

/// Empty if that version is not installed.
fs::path nvrtc_library(const std::string& version) {
  const char* named = std::getenv("WARPFIT_TEST_NVRTCS");
  const fs::path root = named != nullptr ? named : fs::canonical("/proc/self/exe").parent_path() / "../../.tools/nvrtc";
  const std::string name = "libnvrtc.so." + version.substr(0, version.find('.'));
  std::error_code missing;
  for (const auto& file : fs::recursive_directory_iterator(root / version, missing)) {
    if (file.path().filename() == name) return file.path();
  }
  return {};
}

/// One GPU of each kind in the catalogue, and one that no compiler knows.
std::vector<Device> architectures() {
  std::vector<Device> kinds{Device::named("13.0")};
  for (const Device& device : Device::catalogue()) {
    const auto is_alike = [&](const Device& it) {
      return it.capability == device.capability && it.features == device.features;
    };
    if (std::ranges::none_of(kinds, is_alike)) kinds.push_back(device);
  }
  return kinds;
}

/// Few and many rows, of plain and of FP8 weights.
std::vector<ops::Job> usual_calls(const Device& device) {
  const DType dtype = device.features.has(Feature::bf16_tensor_cores) ? DType::bf16 : DType::fp16;
  return {ops::job_for({.m = 1, .n = 4096, .k = 4096, .dtype = dtype}),
          ops::job_for(
              {.m = 4096, .n = 2304, .k = 768, .dtype = DType::fp16, .activation = Activation::gelu, .gated = true}),
          ops::job_for({.m = 12, .n = 1024, .k = 512, .dtype = dtype, .format = Format::fp8}),
          ops::job_for({.m = 1024, .n = 2048, .k = 7168, .dtype = dtype, .format = Format::fp8})};
}

/// Few rows of each expert, with each kind of scale.
std::vector<ops::Job> usual_experts(const Device& device) {
  const DType dtype = device.features.has(Feature::bf16_tensor_cores) ? DType::bf16 : DType::fp16;
  const ops::LinearShape product{.m = 128, .n = 4096, .k = 7168, .dtype = dtype, .format = Format::nvfp4};
  ops::GroupedShape gated{product, 32};
  gated.product.format = Format::mxfp4;
  gated.product.activation = Activation::clamped_swiglu;
  gated.product.gated = gated.product.bias = gated.interleaved = true;
  return {ops::job_for(ops::GroupedShape{product, 32, true}), ops::job_for(gated)};
}

/// Small tiles compile quickly, and the functions bring in generated code.
std::vector<ops::Job> usual_attention() {
  using namespace expr;
  ops::AttentionShape shape{.batch = 8,
                            .heads = 16,
                            .seq = 2048,
                            .head_dim = 64,
                            .dtype = DType::fp16,
                            .score_mod = score() + (key() - query()) * scalar(0.5),
                            .mask_mod = key() < scalar(96) || key() <= query()};
  const ops::Job forward = ops::job_for(shape);
  shape.backward = true;
  return {forward, ops::job_for(shape)};
}

/// Empty where only the built-in kernels run.
std::string_view expected_family(const Device& device, Version nvrtc) {
  const bool is_dropped = device.capability < Version{7, 5} && nvrtc.major >= 13;
  if (is_dropped || !device.features.has(Feature::fp16_tensor_cores)) return "";
  return device.features.has(Feature::wgmma) ? "wgmma" : "mma";
}

int number_in(const std::string& log, const char* pattern) {
  std::smatch match;
  return std::regex_search(log, match, std::regex(pattern)) ? std::stoi(match[1]) : 0;
}

struct Use {
  std::string name;
  int threads;             ///< 0 unless it is linear's main kernel.
  int spare_shared_bytes;  ///< What the launch leaves for static shared memory.
};

struct Image {
  jit::Source source;
  Target target;
  std::vector<Use> uses;
  bool may_spill = false;
};

void compile_and_check(const Image& image) {
  SCOPED_TRACE(image.uses.front().name + " for " + image.target.name);
  std::string log = jit::compile(image.source, image.target).log;
  // The driver assembles PTX. This compiler's assembler, on the same target, stands in for it.
  if (image.target.is_ptx()) {
    log += jit::compile(image.source, {"sm" + image.target.name.substr(image.target.name.find('_'))}).log;
  }
  EXPECT_THAT(log,
              ::testing::HasSubstr(image.may_spill ? " spill loads" : " 0 bytes spill stores, 0 bytes spill loads"));
  EXPECT_THAT(log, ::testing::Not(::testing::ContainsRegex("C75[0-9][0-9]")));
  const int registers = number_in(log, R"(Used (\d+) registers)");
  EXPECT_GT(registers, 0) << log;
  for (const Use& use : image.uses) {
    EXPECT_LE(registers * use.threads, kRegistersPerSm) << use.name;
    EXPECT_LE(number_in(log, R"((\d+) bytes smem)"), use.spare_shared_bytes) << use.name;
  }
}

void expect_fit(const Choice& choice, const Device& device) {
  EXPECT_LE(choice.shared_bytes, device.shared_bytes_per_block) << choice.config;
  EXPECT_LE(choice.threads, std::min(kMostThreadsPerBlock, device.threads_per_sm)) << choice.config;
  EXPECT_GT(choice.threads, 0) << choice.config;
  EXPECT_THAT(hardware::all_targets(device, {}), ::testing::Contains(Target{*choice.target}));
}

using Calls = std::function<std::vector<ops::Job>(const Device&)>;

std::vector<Image> planned_images(Version nvrtc, const Calls& calls) {
  std::map<std::string, Image> images;
  for (const Device& device : architectures()) {
    for (const planning::Request& request : ops::requests_for(calls(device), device, {.nvrtc = nvrtc})) {
      const std::string call = device.name + ", " + request.problem;
      SCOPED_TRACE(call);
      std::vector<planning::Option> ours = planning::rank(request).options;
      std::erase_if(ours, [](const planning::Option& it) { return !it.choice.target; });
      for (const planning::Option& option : ours) expect_fit(option.choice, device);
      EXPECT_FALSE(ours.empty());
      std::erase_if(ours, [](const planning::Option& it) { return it.choice.image != ImageKind::compiled; });
      EXPECT_EQ(ours.empty() ? "" : ours[0].choice.family, expected_family(device, nvrtc));
      if (ours.empty()) continue;
      const Choice& best = ours[0].choice;
      const bool is_linear = request.op.ends_with("linear");
      const std::vector<jit::Source> sources = ours[0].configuration->sources();
      for (const jit::Source& source : sources) {
        const bool is_main = is_linear && &source == &sources.back();
        Image& image = images.try_emplace(*best.target + source.text, Image{source, {*best.target}}).first->second;
        image.may_spill = !is_linear;  // Images has attention's limits, under one compiler.
        image.uses.push_back({call + ", " + best.config + ", " + source.entry, is_main ? best.threads : 0,
                              device.shared_bytes_per_block - (is_main ? best.shared_bytes : 0)});
      }
    }
  }
  std::vector<Image> listed;
  listed.reserve(images.size());
  for (auto& image : images) listed.push_back(std::move(image.second));
  return listed;
}

class CompilerMatrix : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (nvrtc_library(GetParam()).empty())
      GTEST_SKIP() << "NVRTC " << GetParam() << " is not installed; ./test installs it";
  }

  /// Plans for every architecture, and compiles the images whose target matches.
  static void plan_and_compile(const Calls& calls, const std::string& targets) {
    in_fresh_process([&] {
      set_variable("WARPFIT_NVRTC", nvrtc_library(GetParam()));
      set_variable("WARPFIT_BUNDLE", "off");
      const Version nvrtc = hardware::parse_version(GetParam(), "nvrtc");
      ASSERT_EQ(Toolchain::installed().nvrtc, nvrtc);
      std::vector<Image> images = planned_images(nvrtc, calls);
      ASSERT_GT(images.size(), architectures().size());
      std::erase_if(images, [&](const Image& it) { return !std::regex_search(it.target.name, std::regex(targets)); });
      ASSERT_FALSE(images.empty());
      auto* const locale = uselocale(nullptr);
      compile_and_check(images.back());
      EXPECT_EQ(uselocale(nullptr), locale);
      jit::in_parallel(images.size() - 1, [&](std::size_t i) { compile_and_check(images[i]); });
    });
  }
};

TEST_P(CompilerMatrix, EveryArchitectureGetsAPlanThatCompilesAndFits) { plan_and_compile(usual_calls, ""); }

TEST_P(CompilerMatrix, AttentionFitsEveryArchitectureAndCompilesForOne) {
  const std::map<std::string, std::string> targets{
      {"12.4", "sm_90"}, {"12.9", "sm_70"}, {"13.0", "sm_120"}, {"13.4", "sm_100"}};
  plan_and_compile([](const Device&) { return usual_attention(); }, targets.at(GetParam()));
}

TEST_P(CompilerMatrix, ExpertsFitEveryArchitectureAndCompileForOne) {
  const std::map<std::string, std::string> targets{
      {"12.4", "sm_90"}, {"12.9", "sm_70"}, {"13.0", "sm_80"}, {"13.4", "sm_100"}};
  plan_and_compile(usual_experts, targets.at(GetParam()));
}

// Too slow for CI. Run it after changing a kernel, with --gtest_also_run_disabled_tests.
TEST_P(CompilerMatrix, DISABLED_AttentionCompilesForEveryArchitecture) {
  plan_and_compile([](const Device&) { return usual_attention(); }, "");
}

TEST_P(CompilerMatrix, DISABLED_ExpertsCompileForEveryArchitecture) { plan_and_compile(usual_experts, ""); }

INSTANTIATE_TEST_SUITE_P(Nvrtc, CompilerMatrix, ::testing::Values("12.4", "12.9", "13.0", "13.4"),
                         [](const auto& version) { return std::string(version.param).replace(2, 1, "_"); });

}  // namespace
}  // namespace warpfit::testing
