// From a compiled image to a bundled one to the next family, on the fake driver.
#include <gmock/gmock.h>

#include <fstream>

#include "jit/faulty_nvrtc.hpp"
#include "plan/compiled_toy.hpp"
#include "plan/machine.hpp"
#include "support/families.hpp"
#include "warpfit/cache.hpp"

namespace warpfit::testing {
namespace {

namespace fs = std::filesystem;
using planning::Plan;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// `rank` is 0 for the configuration that the planner prefers.
void use_toy_bundle(const fs::path& folder, int rank = 0, const std::string& gpu = "a10", int helpers = 0) {
  use_bundle(folder / "toy.bundle", [&] { return Plan::all(toy_request(Device::named(gpu), helpers)).at(rank); });
}

void start_with(const std::string& fault) {
  use_faulty_nvrtc(fault);
  use_fake_driver({kToyGpu});
}

class Chain : public ::testing::TestWithParam<Fault> {};

TEST_P(Chain, WithNoBundleTheNextFamilyRuns) {
  on_new_machine([](const fs::path&) {
    start_with(GetParam().name);
    EXPECT_EQ(run_toy(), "90 us");
    EXPECT_THAT(last_explanation(), AllOf(HasSubstr(GetParam().reason), HasSubstr("no bundle has an image")));
    EXPECT_EQ(report().back().decision.fell_back_from, "mma");
  });
}

TEST_P(Chain, ABundledImageTakesOver) {
  on_new_machine([](const fs::path& folder) {
    use_toy_bundle(folder);
    start_with(GetParam().name);
    EXPECT_EQ(run_toy(), "10 us");
    EXPECT_EQ(report().back().decision.chosen->image, ImageKind::bundled);
    EXPECT_EQ(report().back().decision.chosen->bundle, folder / "toy.bundle");
    EXPECT_THAT(last_explanation(), HasSubstr(GetParam().reason));
  });
}

TEST_P(Chain, StrictRaisesInstead) {
  on_new_machine([](const fs::path&) {
    set_variable("WARPFIT_STRICT", "1");
    start_with(GetParam().name);
    EXPECT_THAT(error_of([] { run_toy(); }), AllOf(HasSubstr("WARPFIT_STRICT"), HasSubstr(GetParam().reason)));
  });
}

INSTANTIATE_TEST_SUITE_P(Faults, Chain, ::testing::ValuesIn(kFaults), ::testing::PrintToStringParamName());

TEST(Bundled, AnotherConfigurationOrAnOlderTargetWillDo) {
  on_new_machine([](const fs::path& folder) {
    use_toy_bundle(folder, 1, "a100");
    start_with("wrong");
    EXPECT_EQ(run_toy(), "11 us");
    EXPECT_EQ(report().back().decision.chosen->target, "sm_80");
  });
}

TEST(Bundled, AGoodImageIsNotBlamedForItsCompany) {
  on_new_machine([](const fs::path& folder) {
    use_toy_bundle(folder, 0, "a10", 1);
    use_faulty_nvrtc("wrong", true);
    use_fake_driver({kToyGpu});
    EXPECT_EQ(run_toy(toy_request(Device::at(0), 1)), "10 us");
    EXPECT_EQ(report().back().decision.chosen->image, ImageKind::bundled);
  });
}

TEST(Bundled, OneThatIsWrongGivesWayToo) {
  on_new_machine([](const fs::path& folder) {
    use_bundle(folder / "bad.bundle", [] {
      use_faulty_nvrtc("wrong");
      return Plan::best(toy_request(Device::named("a10")));
    });
    start_with("error");
    EXPECT_EQ(run_toy(), "90 us");
    EXPECT_THAT(last_explanation(), AllOf(HasSubstr("bad.bundle failed: it computes wrong"), HasSubstr("injected")));
  });
}

TEST(Bundled, StrictAllowsOneOnlyIfNothingFailed) {
  on_new_machine([](const fs::path& folder) {
    use_toy_bundle(folder);
    set_variable("WARPFIT_STRICT", "1");
    new_process([] {
      start_with("absent");
      EXPECT_EQ(run_toy(), "10 us");
    });
    start_with("wrong");
    EXPECT_THAT(error_of([] { run_toy(); }), HasSubstr("from an image of mma to one from"));
  });
}

TEST(Bundled, TheCompilersOwnImageIsNotCompiledAgain) {
  on_new_machine([](const fs::path& folder) {
    use_toy_bundle(folder);
    use_fake_driver({kToyGpu});
    EXPECT_EQ(run_toy(), "10 us");
    EXPECT_EQ(report().back().decision.chosen->image, ImageKind::bundled);
    EXPECT_EQ(report().back().decision.fell_back_from, std::nullopt);
    EXPECT_EQ(cache_info().entries, 0);
  });
}

TEST(Bundled, OneThatIsDamagedIsCompiledAfterAll) {
  on_new_machine([](const fs::path& folder) {
    use_toy_bundle(folder);
    std::fstream(folder / "toy.bundle").seekp(-9, std::ios::end) << "damage";
    use_fake_driver({kToyGpu});
    EXPECT_EQ(run_toy(), "10 us");
    EXPECT_EQ(report().back().decision.chosen->image, ImageKind::compiled);
    EXPECT_THAT(last_explanation(), HasSubstr("is damaged"));
  });
}

TEST(Bundled, ExplainNamesTheBundleAndStaleEntries) {
  on_new_machine([](const fs::path& folder) {
    use_toy_bundle(folder);
    jit::PackedImage stale = jit::pack(kernel_doing(""), {"sm_75"}, {12, 4}, "old");
    stale.entry.headers_hash = "of other sources";
    jit::write_bundle(folder / "old.bundle", {stale});
    set_variable("WARPFIT_BUNDLE", fmt::format("{0}/old.bundle:{0}/toy.bundle:off", folder.string()));
    const auto explained = [](const char* gpu) {
      planning::Request request = toy_request(Device::named(gpu));
      request.toolchain = {};
      return Plan::best(request)->decision();
    };
    EXPECT_THAT(explained("a10").explanation(), AllOf(HasSubstr("bundled image, from"), HasSubstr("are stale")));
    EXPECT_THAT(explained("a10").json(), HasSubstr(R"("image":"bundled")"));
    EXPECT_THAT(explained("t4").explanation(), AllOf(HasSubstr("runs on simt"), HasSubstr("old.bundle are stale")));
  });
}

std::string explained_with(const char* gpu, Version nvrtc) {
  planning::Request request = toy_request(Device::named(gpu));
  request.toolchain = {.nvrtc = nvrtc};
  return Plan::best(request)->decision().explanation();
}

TEST(OldCompiler, IsNamedWhenItCostsATargetOrAFeature) {
  EXPECT_THAT(explained_with("10.7", {13, 0}), HasSubstr("NVRTC 13.0 does not write sm_107, so this is built for"));
  EXPECT_THAT(explained_with("rtx-5090", {12, 4}), HasSubstr("NVRTC 12.4 does not write sm_120"));
  EXPECT_THAT(explained_with("rtx-5090", {13, 0}), Not(HasSubstr("NVRTC")));
  EXPECT_THAT(explained_with("v100", {13, 0}), AllOf(HasSubstr("runs on simt"), HasSubstr("NVRTC 12 would be faster")));
}

}  // namespace
}  // namespace warpfit::testing
