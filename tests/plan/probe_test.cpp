// The first-use check and its verdicts, on the fake driver.
#include <gmock/gmock.h>
#include <unistd.h>

#include "jit/faulty_nvrtc.hpp"
#include "plan/compiled_toy.hpp"
#include "plan/machine.hpp"
#include "warpfit/cache.hpp"

namespace warpfit::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Runs the toy in a new process, which makes this many probes.
Fork toy_probes(std::size_t probes, const FakeGpu& gpu = kToyGpu, const std::function<void(FakeDriver&)>& first = {}) {
  return Fork([&] {
    FakeDriver& fake = use_fake_driver({gpu});
    if (first) first(fake);
    EXPECT_EQ(run_toy(), "10 us");
    EXPECT_EQ(fake.launches.size(), probes + 1);
  });
}

TEST(Probe, RunsOnceOnAPrivateStreamInRelaxedMode) {
  on_new_machine([](const fs::path&) {
    set_variable("WARPFIT_CACHE_DIR", "off");
    const FakeDriver& fake = use_fake_driver({kToyGpu});
    for (int plan = 0; plan < 3; ++plan) EXPECT_EQ(run_toy(), "10 us");
    ASSERT_EQ(fake.launches.size(), 4);
    EXPECT_NE(fake.launches[0].config.hStream, nullptr);
    EXPECT_THAT(fake.stream_flags, ElementsAre(CU_STREAM_NON_BLOCKING));
    EXPECT_EQ(fake.live_streams, 0);
    EXPECT_FALSE(fake.broke_a_capture);
    EXPECT_FALSE(fake.waited_for_other_work);
    EXPECT_EQ(fake.capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  });
}

TEST(Probe, NeedsASample) {
  on_new_machine([](const fs::path&) {
    const FakeDriver& fake = use_fake_driver({kToyGpu});
    planning::Request request = toy_request(Device::at(0));
    request.sample = nullptr;
    EXPECT_EQ(run_toy(request), "10 us");
    EXPECT_EQ(fake.launches.size(), 1);
  });
}

TEST(Probe, WithoutMemoryIsPutOff) {
  on_new_machine([](const fs::path&) {
    FakeDriver& fake = use_fake_driver({kToyGpu});
    fake.memory_is_full = true;
    EXPECT_EQ(run_toy(), "10 us");
    EXPECT_THAT(last_explanation(), HasSubstr("check was put off: allocating failed: out of memory"));
    EXPECT_EQ(cache_info().verdicts, 0);
    fake.memory_is_full = false;
    EXPECT_EQ(run_toy(), "10 us");
    EXPECT_EQ(cache_info().verdicts, 1);
  });
}

TEST(Probe, EachGpuOfAProcessHasItsOwnImageAndVerdict) {
  on_new_machine([](const fs::path&) {
    use_faulty_nvrtc("wrong", true);
    use_fake_driver({{"New", {12, 0}, 170}, kToyGpu});
    EXPECT_EQ(run_toy(0), "90 us");
    EXPECT_EQ(run_toy(1), "10 us");
    EXPECT_EQ(report().back().decision.chosen->target, "sm_86");
  });
}

TEST(Probe, ACrashIsRaisedAndTheNextProcessAvoidsTheImageInAnyCompany) {
  on_new_machine([](const fs::path&) {
    use_faulty_nvrtc("trap", true);
    new_process([] {
      use_fake_driver({kToyGpu});
      EXPECT_THAT(error_of([] { run_toy(toy_request(Device::at(0), 1)); }),
                  AllOf(HasSubstr("toy on mma (10 us) for sm_86"), HasSubstr("lost the GPU")));
    });
    const FakeDriver& fake = use_fake_driver({kToyGpu});
    EXPECT_THAT(planning::Plan::best(toy_request(Device::at(0)))->decision().explanation(), HasSubstr("it crashed"));
    for (const int helpers : {0, 1, 2}) EXPECT_EQ(run_toy(toy_request(Device::at(0), helpers)), "90 us");
    EXPECT_THAT(error_of([] { (void)planning::Plan::all(toy_request(Device::at(0))).front()->kernels(0); }),
                HasSubstr("it crashed"));
    EXPECT_TRUE(fake.images.empty());
  });
}

TEST(Verdicts, HoldForOneImageGpuModelAndDriverUntilTheCacheIsCleared) {
  on_new_machine([](const fs::path&) {
    EXPECT_EQ(toy_probes(1).result(), 0);
    EXPECT_EQ(toy_probes(0).result(), 0);
    EXPECT_EQ(toy_probes(1, {"Its sibling", kToyGpu.capability, 72}).result(), 0);
    EXPECT_EQ(toy_probes(1, kToyGpu, [](FakeDriver& fake) { fake.version += 10; }).result(), 0);
    EXPECT_EQ(cache_info().entries, 1);
    EXPECT_EQ(clear_cache().verdicts, 3);
    EXPECT_EQ(toy_probes(1).result(), 0);
  });
}

TEST(Verdicts, EightRanksShareAFolder) {
  on_new_machine([](const fs::path& folder) {
    std::vector<Fork> ranks;
    ranks.reserve(8);
    for (int rank = 0; rank < 8; ++rank) {
      ranks.emplace_back([] {
        use_fake_driver({kToyGpu});
        EXPECT_EQ(run_toy(), "10 us");
      });
    }
    for (const Fork& rank : ranks) EXPECT_EQ(rank.result(), 0);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder / "cache"), {}), 2);
    EXPECT_EQ(toy_probes(0).result(), 0);
  });
}

TEST(Verdicts, ADamagedOneIsMadeAgain) {
  on_new_machine([](const fs::path& folder) {
    EXPECT_EQ(toy_probes(1).result(), 0);
    for (const auto& file : fs::directory_iterator(folder / "cache")) {
      if (file.path().extension() == ".warpfit-verdict") fs::resize_file(file, file.file_size() - 3);
    }
    EXPECT_EQ(toy_probes(1).result(), 0);
    EXPECT_EQ(toy_probes(0).result(), 0);
  });
}

TEST(Verdicts, AReadOnlyFolderIsRead) {
  on_new_machine([](const fs::path& folder) {
    EXPECT_EQ(toy_probes(1).result(), 0);
    fs::permissions(folder, fs::perms{0755});
    fs::permissions(folder / "cache", fs::perms{0555});
    const auto as_a_user = [](FakeDriver&) {
      constexpr uid_t kNobody = 65534;
      ASSERT_TRUE(Toolchain::installed().nvrtc);
      ASSERT_TRUE(geteuid() != 0 || seteuid(kNobody) == 0);
    };
    EXPECT_EQ(toy_probes(0, kToyGpu, as_a_user).result(), 0);
    EXPECT_EQ(toy_probes(1, {"Its sibling", kToyGpu.capability, 72}, as_a_user).result(), 0);
    EXPECT_EQ(cache_info().verdicts, 1);
    fs::permissions(folder / "cache", fs::perms::owner_all);
  });
}

}  // namespace
}  // namespace warpfit::testing
