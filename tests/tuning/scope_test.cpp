#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <thread>

#include "jit/files.hpp"
#include "tuning/racers.hpp"
#include "warpfit/warpfit.hpp"

namespace warpfit::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::HasSubstr;

std::string tuned(RacePlanner& planner, int size = 1) {
  const Tuning tuning;
  return planner.ran(size);
}

Choice choice_on(const Device& device) {
  return *planning::Plan::best(RacePlanner().request_on(device))->decision().chosen;
}

/// Its results reach this process only through the file.
void tune_in_another_process() {
  const Fork other([] {
    RacePlanner planner;
    EXPECT_EQ(tuned(planner), "quick");
  });
  ASSERT_EQ(other.result(), 0);
}

TEST(TuningScope, TunesOnceAndEveryCachedPlanThenFollows) {
  on_a_fake_t4([](const auto&) {
    RacePlanner planner;
    const auto ran_among_ours = [&] {
      const Only only({"simt"});
      return planner.ran();
    };
    EXPECT_EQ(planner.ran(), "vendor");
    EXPECT_EQ(ran_among_ours(), "favoured");
    EXPECT_EQ(field().samples, 0);

    EXPECT_EQ(tuned(planner), "quick");
    EXPECT_EQ(tuned(planner), "quick");
    EXPECT_EQ(planner.ran(), "quick");
    EXPECT_EQ(ran_among_ours(), "quick");
    EXPECT_EQ(planner.ran(2), "vendor");
    EXPECT_EQ(field().samples, 1);
  });
}

TEST(TuningScope, BelongsToItsThreadAndLeavesTheCallbacksCallsUntuned) {
  on_a_fake_t4([](const auto&) {
    RacePlanner planner;
    std::vector<TuningProgress::Stage> stages;
    const Tuning tuning([&](const TuningProgress& progress) {
      EXPECT_EQ(progress.problem, "size 1");
      EXPECT_LE(progress.done, progress.total);
      EXPECT_EQ(planner.ran(3), "vendor");
      stages.push_back(progress.stage);
    });
    std::thread([&] { EXPECT_EQ(planner.ran(2), "vendor"); }).join();
    EXPECT_EQ(planner.ran(), "quick");
    EXPECT_TRUE(std::ranges::is_sorted(stages));
    EXPECT_EQ(stages.front(), TuningProgress::Stage::compiling);
    EXPECT_EQ(stages.back(), TuningProgress::Stage::finished);
  });
}

TEST(TuningScope, WhatTheCallbackThrowsComesOutOfTheCall) {
  on_a_fake_t4([](const fs::path& cache) {
    RacePlanner planner;
    {
      const Tuning tuning([](const TuningProgress& progress) {
        if (progress.stage == TuningProgress::Stage::timing) throw Error(ErrorKind::runtime, "interrupted");
      });
      EXPECT_EQ(error_of([&] { planner.ran(); }), "interrupted");
    }
    EXPECT_EQ(fake_timing().live_objects, 0);
    EXPECT_FALSE(exists(cache / "tuning.json"));
    EXPECT_EQ(tuned(planner), "quick");
  });
}

TEST(TuningScope, WaitsUntilTheCaptureHasEnded) {
  on_a_fake_t4([](const auto&) {
    RacePlanner planner;
    auto* const stream = reinterpret_cast<Stream>(&planner);
    const Tuning tuning;
    fake_timing().captured_by_caller = stream;
    EXPECT_EQ(planner.ran(1, stream), "vendor");
    EXPECT_EQ(fake_timing().replays, 0);
    fake_timing().captured_by_caller = nullptr;
    EXPECT_EQ(planner.ran(1, stream), "quick");
  });
}

TEST(TuningScope, AFailureIsToldOnceAndTheCallRunsUntuned) {
  on_a_fake_t4([](const auto&) {
    RacePlanner planner;
    field().sample_fits = false;
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(tuned(planner), "vendor");
    EXPECT_EQ(tuned(planner), "vendor");
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "warpfit: race (size 1) was not tuned: out of memory\n");
    EXPECT_EQ(field().samples, 1);
  });
}

TEST(TuningScope, DeterministicModeFreezesPlans) {
  on_a_fake_t4([](const auto&) {
    RacePlanner planner;
    set_deterministic(true);
    EXPECT_EQ(tuned(planner), "vendor");
    EXPECT_EQ(Fork([] {
                set_deterministic(false);
                tune_in_another_process();
              }).result(),
              0);
    EXPECT_EQ(RacePlanner().ran(), "vendor");
    set_deterministic(false);
    EXPECT_EQ(tuned(planner), "quick");
    EXPECT_EQ(field().samples, 0);
  });
}

TEST(StoredTuning, ServesThatModelAndSmCountOnlyAndOutlivesClearingTheCache) {
  on_a_fake_t4([](const auto&) {
    tune_in_another_process();
    clear_cache();
    Device described = Device::named("t4");
    EXPECT_EQ(choice_on(described).config, "quick");
    EXPECT_EQ(choice_on(described).measured_us, 8);
    described.sms = 16;
    EXPECT_EQ(choice_on(described).measured_us, std::nullopt);
    described = Device::named("rtx 2080 ti");
    described.sms = 40;
    EXPECT_EQ(choice_on(described).measured_us, std::nullopt);
    set_variable("WARPFIT_TUNING", "off");
    EXPECT_EQ(choice_on(Device::at(0)).measured_us, std::nullopt);
  });
}

TEST(StoredTuning, ARehearsalsTimesAreNeitherGpus) {
  on_a_fake_t4([](const auto&) {
    {
      const Rehearsal rehearsal("gtx 1660", 40);
      tune_in_another_process();
      EXPECT_THAT(choice_on(Device::current()).notes, Contains(HasSubstr("the stand-in's")));
    }
    Device rehearsed = Device::named("gtx 1660");
    rehearsed.sms = 40;
    EXPECT_EQ(choice_on(rehearsed).measured_us, std::nullopt);
    EXPECT_EQ(choice_on(Device::at(0)).measured_us, std::nullopt);
  });
}

TEST(StoredTuning, PartialOrStaleResultsDoNotPassOverAnUntimedLeader) {
  on_a_fake_t4([](const auto&) {
    RacePlanner planner;
    field().vendors = {{"vendor", 10, 5}};
    {
      const Only only({"simt"});
      EXPECT_EQ(tuned(planner), "quick");
    }
    EXPECT_EQ(planner.ran(), "vendor");
    EXPECT_EQ(tuned(planner), "vendor");
    EXPECT_EQ(field().samples, 2);

    field().ours = {{"of a later release", 10, 2}};
    RacePlanner later;
    EXPECT_EQ(tuned(later), "of a later release");
  });
}

TEST(StoredTuning, AMissingVendorLibraryIsNotTriedAgainByEachProcess) {
  on_a_fake_t4([](const auto&) {
    field().vendors.front().fault = Defect::does_not_load;
    tune_in_another_process();
    RacePlanner planner;
    EXPECT_EQ(tuned(planner), "quick");
    EXPECT_EQ(field().samples, 0);
  });
}

TEST(StoredTuning, ADamagedFileIsLeftAloneAndResultsStayInMemory) {
  on_a_fake_t4([](const fs::path& cache) {
    const fs::path file = cache / "cut short.json";
    std::ofstream(file) << R"({"format": "warpfit tun)";
    set_variable("HOME", cache);
    set_variable("WARPFIT_TUNING", "~/cut short.json");
    RacePlanner planner;
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(tuned(planner), "quick");
    const std::string told = ::testing::internal::GetCapturedStderr();
    EXPECT_THAT(told, HasSubstr(file.string() + ": it is damaged"));
    EXPECT_THAT(told, HasSubstr("only as long as this process"));
    EXPECT_THAT(choice_on(Device::at(0)).notes, Contains(HasSubstr("it is damaged")));
    EXPECT_EQ(jit::read_file(file, 100), R"({"format": "warpfit tun)");
  });
}

}  // namespace
}  // namespace warpfit::testing
