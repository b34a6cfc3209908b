// Selftest with the toy operation on the fake driver, and the evidence that it unlocks.
#include "cli/selftest.hpp"

#include <gmock/gmock.h>

#include "hardware/venue.hpp"
#include "jit/faulty_nvrtc.hpp"
#include "plan/compiled_toy.hpp"
#include "plan/machine.hpp"
#include "warpfit/cache.hpp"

namespace warpfit::testing {
namespace {

namespace fs = std::filesystem;
using planning::Plan;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

/// The problem comes twice, and its images are checked once.
cli::Selftest toy_selftest(const ToyFamily& family = compiled_toy_family<10>("mma")) {
  return {.problems = [family](const Device& device, const Toolchain&) {
    return std::vector(2, toy_request(device, 0, family));
  }};
}

std::vector<std::string> verdicts_of(const cli::Answer& answer, int device = 0) {
  std::vector<std::string> verdicts;
  for (const cli::Json& kernel : answer.json["devices"][device]["kernels"]) verdicts.push_back(kernel["verdict"]);
  return verdicts;
}

TEST(Selftest, ChecksEachImageOnceOnEachModelAndSparesLaterProbes) {
  on_new_machine([](const fs::path&) {
    const FakeDriver& fake = use_fake_driver({kToyGpu, kToyGpu, {"Small", {7, 5}, 40}});
    new_process([&] {
      const cli::Answer answer = cli::run_selftest(toy_selftest());
      EXPECT_TRUE(answer.fine) << answer.text;
      EXPECT_FALSE(fake.initialised);
      ASSERT_EQ(answer.json["devices"].size(), 2);
      EXPECT_THAT(verdicts_of(answer, 1), ElementsAre("passed", "passed", "passed", "passed"));
      EXPECT_EQ(answer.json["devices"][1]["kernels"][0]["target"], "sm_75");
      EXPECT_EQ(answer.json["driver"], "CUDA 13.0 (libcuda.so.1)");
    });
    EXPECT_EQ(run_toy(1), "10 us");
    EXPECT_EQ(fake.launches.size(), 1);
  });
}

TEST(Selftest, Rehearses) {
  on_new_machine([](const fs::path&) {
    use_fake_driver({kToyGpu});
    cli::Selftest selftest = toy_selftest();
    selftest.as = "t4";
    const cli::Answer answer = cli::run_selftest(selftest);
    EXPECT_TRUE(answer.fine) << answer.text;
    EXPECT_EQ(answer.json["devices"][0]["gpu"], "Toy");
    EXPECT_EQ(answer.json["devices"][0]["sms"], 40);
    EXPECT_EQ(answer.json["devices"][0]["kernels"][1]["target"], "compute_75");
  });
}

class SelftestSurvives : public ::testing::TestWithParam<Fault> {};

TEST_P(SelftestSurvives, AndGoesOn) {
  on_new_machine([](const fs::path&) {
    use_faulty_nvrtc(GetParam().name, true);
    use_fake_driver({kToyGpu});
    cli::Selftest selftest = toy_selftest();
    if (GetParam().name == "hang") selftest.seconds = 2;
    const cli::Answer answer = cli::run_selftest(selftest);
    EXPECT_FALSE(answer.fine);
    EXPECT_THAT(verdicts_of(answer), UnorderedElementsAre(::testing::Ne("passed"), "passed", "passed", "passed"));
    EXPECT_THAT(answer.text, AllOf(HasSubstr("FAILED toy on mma"), HasSubstr(GetParam().reason)));
  });
}

INSTANTIATE_TEST_SUITE_P(Faults, SelftestSurvives,
                         ::testing::Values(Fault{"trap", "it crashed"}, Fault{"hang", "did not finish in 2 s"},
                                           Fault{"wrong", "wrong values"}, Fault{"error", "injected"},
                                           Fault{"unloadable", "loading probe"}),
                         ::testing::PrintToStringParamName());

TEST(Selftest, ItsFailuresKeepImagesFromUseAndDoctorListsThem) {
  on_new_machine([](const fs::path&) {
    use_faulty_nvrtc("trap");
    const FakeDriver& fake = use_fake_driver({kToyGpu});
    new_process([] {
      EXPECT_THAT(verdicts_of(cli::run_selftest(toy_selftest())),
                  ElementsAre("crashed", "crashed", "passed", "passed"));
    });
    EXPECT_EQ(run_toy(), "90 us");
    EXPECT_TRUE(fake.images.empty());
    EXPECT_THAT(cli::examine_machine().text, HasSubstr("toy on mma (11 us) for sm_86 failed on Toy: it crashed"));
  });
}

TEST(Selftest, ChecksBundledImagesWithNoCompiler) {
  on_new_machine([](const fs::path& folder) {
    use_bundle(folder / "toy.bundle", [] { return Plan::best(toy_request(Device::named("a10"))); });
    use_faulty_nvrtc("absent");
    use_fake_driver({kToyGpu});
    const cli::Answer answer = cli::run_selftest(toy_selftest());
    EXPECT_THAT(verdicts_of(answer), ElementsAre("passed", "passed", "passed"));
    EXPECT_EQ(answer.json["devices"][0]["kernels"][0]["bundle"], (folder / "toy.bundle").string());
  });
}

ToyFamily untried() { return compiled_toy_family<10, true>("cutlass"); }

Decision untried_on(int ordinal) { return Plan::best(toy_request(Device::at(ordinal), 0, untried()))->decision(); }

TEST(Evidence, AKernelThatHasNeverRunWaitsForSelftestOnThatModel) {
  on_new_machine([](const fs::path&) {
    set_variable("WARPFIT_STRICT", "1");
    new_process([] {
      use_fake_driver({kToyGpu});
      // The same image passes its first-use check for a family that makes no such claim.
      EXPECT_EQ(run_toy(), "10 us");
      EXPECT_EQ(run_toy(toy_request(Device::at(0), 0, untried())), "90 us");
      EXPECT_THAT(untried_on(0).explanation(), HasSubstr("run `warpfit selftest` on this GPU, which unlocks it"));
      EXPECT_EQ(Plan::all(toy_request(Device::at(0), 0, untried())).size(), 2);
    });
    new_process([] {
      use_fake_driver({kToyGpu});
      EXPECT_TRUE(cli::run_selftest(toy_selftest(untried())).fine);
    });
    use_fake_driver({kToyGpu, {"Its sibling", kToyGpu.capability, 72}});
    EXPECT_EQ(run_toy(toy_request(Device::at(0), 0, untried())), "10 us");
    EXPECT_EQ(untried_on(0).chosen->evidence, Evidence::compiled);
    EXPECT_EQ(untried_on(1).chosen->family, "simt");
    EXPECT_THAT(error_of([] { run_toy(toy_request(Device::at(0), 0, untried()), 1); }), HasSubstr("on Its sibling"));
  });
}

TEST(Evidence, AFailedSelftestUnlocksNothing) {
  on_new_machine([](const fs::path&) {
    use_faulty_nvrtc("wrong");
    use_fake_driver({kToyGpu});
    EXPECT_FALSE(cli::run_selftest(toy_selftest(untried())).fine);
    EXPECT_THAT(untried_on(0).explanation(), HasSubstr("not cutlass: failed in selftest: it computes wrong values"));
  });
}

TEST(Evidence, OtherKernelsAreProvenOrRehearsedByArchitecture) {
  EXPECT_EQ(Plan::best(toy_request(Device::named("h100")))->decision().chosen->evidence, Evidence::proven);
  EXPECT_EQ(Plan::best(toy_request(Device::named("t4")))->decision().chosen->evidence, Evidence::rehearsed);
}

}  // namespace
}  // namespace warpfit::testing
