// What doctor says of GPUs, which the fake driver reports.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>

#include "cli/commands.hpp"
#include "hardware/fake_driver.hpp"
#include "hardware/process.hpp"

namespace warpfit::testing {
namespace {

using ::testing::HasSubstr;

void use_hopper_and_turing() { use_fake_driver({{"Big", {9, 0}, 132, 232448}, {"Small", {7, 5}, 40, 65536}}); }

std::string family_of(const cli::Answer& answer, int gpu) {
  return answer.json["calls"][0]["plans"][gpu]["chosen"]["family"];
}

TEST(Doctor, PlansForEachGpu) {
  in_fresh_process([] {
    use_hopper_and_turing();
    const cli::Answer answer = cli::examine_machine();
    EXPECT_THAT(answer.text, HasSubstr("Big (9.0, 132 SMs), Small (7.5, 40 SMs)"));
    EXPECT_EQ(family_of(answer, 0), Toolchain::installed().nvrtc ? "wgmma" : "cublaslt");
    EXPECT_EQ(family_of(answer, 1), "cublaslt");
    EXPECT_TRUE(answer.fine);
  });
}

TEST(Doctor, SaysWhichGpuAMissingCompilerSlows) {
  in_fresh_process([] {
    set_variable("WARPFIT_NVRTC", "/nowhere/libnvrtc.so");
    use_hopper_and_turing();
    const cli::Answer answer = cli::examine_machine();
    EXPECT_THAT(answer.text, HasSubstr("wgmma is not used on Big"));
    EXPECT_THAT(answer.text, ::testing::Not(HasSubstr("wgmma is not used on Small")));
    EXPECT_TRUE(answer.fine);
  });
}

TEST(Doctor, NamesARehearsalAndABundleThatIsSkipped) {
  in_fresh_process([] {
    set_variable("WARPFIT_AS", "a10");
    set_variable("WARPFIT_BUNDLE", "/nowhere/fleet.bundle");
    use_hopper_and_turing();
    const cli::Answer answer = cli::examine_machine();
    EXPECT_EQ(answer.json["rehearsal"], Device::named("a10").name);
    EXPECT_EQ(answer.json["calls"][0]["plans"][0]["capability"], "8.6");
    EXPECT_THAT(answer.json["fixes"].dump(), HasSubstr("fleet.bundle"));
  });
}

TEST(Doctor, NamesAnInstalledPackageThatOneGpuCannotLoad) {
  in_fresh_process([] {
    const ScratchFolder site;
    std::filesystem::create_directory(site.path() / "fast-1.0.dist-info");
    std::ofstream(site.path() / "fast-1.0.dist-info/RECORD") << "fast.ptx,,\n";
    std::ofstream(site.path() / "fast.ptx") << ".version 8.0\n.target sm_80\n.entry idle() { ret; }\n";
    set_variable("WARPFIT_SITE_PACKAGES", site.path());
    use_hopper_and_turing();
    const cli::Answer answer = cli::examine_machine();
    EXPECT_THAT(answer.text, HasSubstr("fast-1.0 has code that does not load on Small"));
    EXPECT_EQ(answer.json["packages"][0]["gpus"][0]["loads"], true);
    EXPECT_EQ(answer.json["packages"][0]["gpus"][1]["loads"], false);
  });
}

}  // namespace
}  // namespace warpfit::testing
