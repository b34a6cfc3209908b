#include <gmock/gmock.h>

#include <future>
#include <set>

#include "hardware/architecture.hpp"
#include "hardware/fake_driver.hpp"
#include "hardware/process.hpp"
#include "jit/embedded.hpp"
#include "jit/image.hpp"
#include "jit/kernel.hpp"
#include "jit/nvrtc.hpp"
#include "jit/ptx_check.hpp"
#include "jit/sources.hpp"

namespace warpfit::jit {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using testing::in_fresh_process;
using testing::kernel_doing;
using ::testing::Not;
using ::testing::StartsWith;
using testing::target_for;

constexpr std::string_view kElf = "\177ELF";

std::string failure(const Source& source, const hardware::Target& target) {
  return error_of([&] { (void)compile(source, target); });
}

TEST(Compile, GivesACubinItsPtxAndTheAssemblersLog) {
  const Compilation compiled =
      compile(kernel_doing("*out = warpfit::kernels::widen<warpfit::kernels::Type::fp16>(*out);"), target_for("a100"));
  EXPECT_THAT(compiled.image, StartsWith(std::string(kElf)));
  EXPECT_THAT(compiled.ptx, HasSubstr(".target sm_80"));
  EXPECT_THAT(compiled.log, AllOf(HasSubstr("registers"), HasSubstr("0 bytes spill stores")));
}

TEST(Compile, GivesPtxForAPtxTargetWithoutFastMath) {
  const Compilation compiled = compile(kernel_doing("out[0] /= out[1];"), target_for("13.0"));
  EXPECT_EQ(compiled.image, compiled.ptx);
  EXPECT_THAT(compiled.ptx, AllOf(HasSubstr("div.rn.f32"), Not(HasSubstr(".ftz"))));
}

TEST(Compile, ErrorsNameTheKernelTheTargetAndTheCause) {
  EXPECT_THAT(failure(kernel_doing("undeclared();"), target_for("t4")),
              AllOf(HasSubstr("probe"), HasSubstr("sm_75"), HasSubstr("undeclared")));
  EXPECT_THAT(failure(kernel_doing("asm volatile(\"wgmma.fence.sync.aligned;\");"), target_for("a100")),
              HasSubstr("wgmma"));
  EXPECT_THAT(failure({.entry = "probe", .text = "#include <cuda_fp16.h>"}, target_for("t4")),
              HasSubstr("cuda_fp16.h"));
  EXPECT_THAT(failure({.entry = "other", .text = kernel_doing("").text}, target_for("t4")), HasSubstr("named other"));
}

TEST(Compile, RefusesAnImageThatLacksARequiredInstruction) {
  Source source = kernel_doing("if (sizeof(int) == 4) asm volatile(\"wgmma.fence.sync.aligned;\");");
  source.instructions = {"wgmma.fence"};
  EXPECT_THAT(compile(source, target_for("h100", {Feature::wgmma})).ptx, HasSubstr("wgmma.fence"));
  source.text.replace(source.text.find("== 4"), 2, "!=");
  EXPECT_THAT(failure(source, target_for("h100", {Feature::wgmma})), HasSubstr("the PTX lacks wgmma.fence"));
}

TEST(PtxCheck, CommentsAndNamesAreNotInstructions) {
  const std::vector<std::string> required{"wgmma", "mma.sync", "setmaxnreg", "cp.async", ".e4m3", "elect.sync"};
  EXPECT_THAT(missing_instructions(".entry wgmma_gemm(\n// setmaxnreg.inc\nwmma.sync;\n@p cp.async.bulk;\n"
                                   "{elect.sync _|p, 1; cvt.rn.e4m3x2.f32; }",
                                   required),
              ElementsAre("wgmma", "mma.sync", "setmaxnreg"));
}

// The table's claims, put to the real compiler: each feature's instruction assembles for the target that is chosen.
TEST(Compile, TheChosenTargetOfEachArchitectureAssemblesItsFeatures) {
  const std::vector<std::pair<Feature, std::string>> instructions{
      {Feature::async_copy, "cp.async.commit_group;"},
      {Feature::fp8_convert, "{ .reg .b16 x; cvt.rn.satfinite.e4m3x2.f32 x, 1.0, 1.0; }"},
      {Feature::tma, "cp.async.bulk.commit_group;"},
      {Feature::clusters, "barrier.cluster.arrive;"},
      {Feature::dependent_launch, "griddepcontrol.wait;"},
      {Feature::wgmma, "wgmma.fence.sync.aligned;"},
      {Feature::tcgen05, "tcgen05.fence::before_thread_sync;"}};
  std::set<Version> seen;
  int compiled = 0;
  for (const Device& device : Device::catalogue()) {
    const auto target = hardware::choose_target(device, {.nvrtc = Toolchain::installed().nvrtc}, device.features);
    if (!seen.insert(device.capability).second || std::holds_alternative<hardware::Refusal>(target)) continue;
    std::string body;
    for (const auto& [feature, instruction] : instructions) {
      if (device.features.has(feature)) body.append("asm volatile(\"").append(instruction).append("\");");
    }
    EXPECT_NO_THROW((void)compile(kernel_doing(body), std::get<hardware::Target>(target))) << device.name;
    ++compiled;
  }
  EXPECT_GE(compiled, 6);
}

TEST(Compile, LeavesCudaUninitialised) {
  in_fresh_process([] {
    const auto& fake = testing::use_fake_driver({{"Tesla T4", {7, 5}, 40}});
    EXPECT_FALSE(compile(kernel_doing("*out = 1;"), target_for("t4")).image.empty());
    EXPECT_FALSE(fake.initialised);
  });
}

TEST(Compile, AMissingOrWrongNvrtcIsAStatedReason) {
  for (const std::string library : {"/nonexistent/libnvrtc.so", "libm.so.6"}) {
    in_fresh_process([&] {
      testing::set_variable("WARPFIT_NVRTC", library);
      EXPECT_FALSE(Toolchain::installed().nvrtc);
      EXPECT_THAT(std::get<hardware::Refusal>(installed_compiler()).reason, HasSubstr(library));
      EXPECT_THAT(error_of([] { (void)image_for(kernel_doing(""), {"sm_80"}); }), HasSubstr("WARPFIT_NVRTC"));
    });
  }
}

TEST(ImageKey, CoversAllThatDecidesTheImage) {
  const Source source{.entry = "a", .text = "b", .instructions = {"c"}};
  const std::set<std::string> keys{image_key(source, {"sm_75"}),
                                   image_key(source, {"sm_80"}),
                                   image_key({"x", "b", {"c"}}, {"sm_75"}),
                                   image_key({"a", "x", {"c"}}, {"sm_75"}),
                                   image_key({"a", "b", {}}, {"sm_75"}),
                                   image_key({"ab", "", {"c"}}, {"sm_75"})};
  EXPECT_EQ(keys.size(), 6U);
  const Version version = std::get<Compiler>(installed_compiler()).version;
  EXPECT_THAT(compiler_fingerprint({"sm_75"}), AllOf(HasSubstr(hardware::to_string(version)), HasSubstr("sm_75"),
                                                     HasSubstr("-std=c++20"), Not(HasSubstr("/"))));
}

TEST(ImageFor, ThreadsShareOneImageForEachSourceAndFailuresAreNotKept) {
  in_fresh_process([] {
    testing::set_variable("WARPFIT_CACHE_DIR", "off");
    const auto build = [](int value) {
      return image_for(kernel_doing(std::string("*out = ").append(std::to_string(value)) + ";"), target_for("t4"));
    };
    std::array<std::future<std::shared_ptr<const std::string>>, 9> jobs;
    for (int i = 0; i < 9; ++i) jobs[i] = std::async(std::launch::async, build, i % 3);
    for (int i = 0; i < 9; ++i) EXPECT_EQ(jobs[i].get(), build(i % 3));
    EXPECT_NE(*build(0), *build(1));
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT(error_of([] { (void)image_for(kernel_doing("oops"), target_for("t4")); }), HasSubstr("oops"));
    }
  });
}

TEST(BuiltIn, EveryGpuHasAnImageWithoutNvrtc) {
  for (const Device& device : Device::catalogue()) {
    for (const Version driver : {Version{12, 0}, Version{13, 0}}) {
      EXPECT_TRUE(std::holds_alternative<hardware::Target>(built_in_target(device, {.driver = driver}))) << device.name;
    }
  }
  for (const BuiltInImage& image : built_in_images()) {
    const std::string_view mark = image.target.starts_with("sm_") ? kElf : "\n.version 8.0\n.target sm_70\n";
    EXPECT_NE(image.bytes.find(mark), std::string_view::npos) << image.file << " " << image.target;
  }
}

}  // namespace
}  // namespace warpfit::jit
