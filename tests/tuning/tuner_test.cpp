#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "cli/commands.hpp"
#include "jit/nvrtc.hpp"
#include "ops/linear/work.hpp"
#include "plan/tuning.hpp"
#include "plan/tuning_shortlist.hpp"
#include "tuning/racers.hpp"

namespace warpfit::testing {
namespace {

using planning::Entrant;
using planning::TuningOutcome;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

TuningOutcome race() { return planning::tune(RacePlanner().request_on(Device::at(0)), 0); }

const Entrant& entrant(const TuningOutcome& outcome, const std::string& config) {
  return *std::ranges::find(outcome.entrants, config, [](const Entrant& it) { return it.choice.config; });
}

MATCHER_P3(is_best, family, config, us, "") {
  return arg.family == family && arg.config == config && std::abs(arg.us.value_or(-1) - us) < 1e-3;
}

TEST(Tuner, FindsEachFamilysQuickestAndDropsClearLosersEarly) {
  on_a_fake_t4([](const auto&) {
    const TuningOutcome outcome = race();
    EXPECT_THAT(outcome.bests(), UnorderedElementsAre(is_best("simt", "quick", 8), is_best("cublaslt", "vendor", 9)));
    EXPECT_EQ(outcome.entrants.front().choice.config, "vendor");
    EXPECT_EQ(entrant(outcome, "slow").rounds, 1);
    EXPECT_GT(entrant(outcome, "quick").rounds, 4);
    EXPECT_EQ(entrant(outcome, "favoured").rounds, entrant(outcome, "quick").rounds);

    const std::vector<int>& turns = field().turns["quick"];
    EXPECT_EQ(turns, field().turns["vendor"]);
    EXPECT_THAT(std::vector(turns.begin(), turns.begin() + 4), ElementsAre(0, 1, 2, 0));
    EXPECT_EQ(fake_timing().live_objects, 0);
    EXPECT_EQ(fake_driver().live_streams, 0);
    EXPECT_FALSE(fake_driver().broke_a_capture || fake_driver().waited_for_other_work);
  });
}

TEST(Tuner, SkipsEachCandidateThatFailsWithItsReason) {
  on_a_fake_t4([](const auto&) {
    field().ours = {{"wrong", 10, 1, Defect::wrong}, {"shy", 10, 1, Defect::fails_in_a_graph}, {"right", 11, 20}};
    field().vendors = {{"absent", 10, 1, Defect::does_not_load}};
    const TuningOutcome outcome = race();
    EXPECT_THAT(entrant(outcome, "wrong").failure, HasSubstr("wrong values: all of it"));
    EXPECT_THAT(entrant(outcome, "shy").failure, HasSubstr("cannot be captured"));
    EXPECT_THAT(entrant(outcome, "absent").failure, HasSubstr("not installed"));
    EXPECT_THAT(outcome.bests(), UnorderedElementsAre(is_best("simt", "right", 20), is_best("cublaslt", "absent", -1)));

    field().ours.pop_back();
    EXPECT_THAT(race().failure, HasSubstr("every candidate failed"));
    EXPECT_TRUE(race().bests().empty());
    EXPECT_EQ(fake_timing().live_objects, 0);
  });
}

TEST(Tuner, CompilesItsCandidatesAndSkipsOneThatDoesNotCompile) {
  if (jit::installed_compiler().index() != 0) GTEST_SKIP() << "there is no NVRTC";
  on_a_fake_t4([](const auto&) {
    field().compiled = {{"broken", 5, 1, Defect::none, "misspelt();"}, {"sound", 6, 7, Defect::none, "*out = 1;"}};
    const TuningOutcome outcome = race();
    EXPECT_THAT(entrant(outcome, "broken").failure, HasSubstr("misspelt"));
    EXPECT_THAT(outcome.bests(), ::testing::Contains(is_best("mma", "sound", 7)));
    EXPECT_EQ(RacePlanner().ran(), "vendor") << "tune() alone stores nothing";
  });
}

TEST(Tuner, SpendsBoundedTimeOnSlowCalls) {
  on_a_fake_t4([](const auto&) {
    field().ours.clear();
    for (int i = 0; i < 200; ++i) field().ours.push_back({std::to_string(i), 20e3 + i, 20e3 - i});
    field().vendors = {{"vendor", 20e3, 20e3}};
    const TuningOutcome outcome = race();
    EXPECT_EQ(outcome.offered, 201U);
    EXPECT_GT(outcome.entrants.size(), 8U);
    EXPECT_LT(fake_timing().clock_us, 1e6);
  });
}

TEST(Tuner, ShortlistsFewImagesAndTheLeaderOfEachFamily) {
  const Toolchain toolchain{.nvrtc = Version{13, 0}};
  for (const char* gpu : {"h100", "t4"}) {
    for (const std::int64_t m : {1, 512, 4096}) {
      const ops::Job job = ops::job_for({.m = m, .n = 4096, .k = 4096, .dtype = DType::fp16});
      const auto all = planning::Plan::all(job(Device::named(gpu), toolchain, ops::Sizes::given).front());
      const auto listed = planning::shortlist(all);
      std::set<std::string> images;
      std::set<std::string> families;
      for (const auto& plan : listed) {
        families.insert(plan->decision().chosen->family);
        if (const auto sources = plan->configuration().sources(); !sources.empty()) images.insert(sources.back().text);
      }
      EXPECT_EQ(listed.front(), all.front());
      EXPECT_LE(listed.size(), planning::kMostCandidatesTuned);
      EXPECT_LE(images.size(), planning::kMostImagesTuned);
      for (const auto& plan : all) EXPECT_TRUE(families.contains(plan->decision().chosen->family));
    }
  }
}

ops::Job race_job(int size) {
  return [size](const Device& device, const Toolchain&, ops::Sizes) {
    return std::vector{RacePlanner().request_on(device, size)};
  };
}

TEST(TuneCommand, ReportsEveryCandidateAndStoresTheResults) {
  on_a_fake_t4([](const std::filesystem::path& cache) {
    field().ours.push_back({"wrong", 13, 1, Defect::wrong});
    const std::string file = cache / "my fleet.json";
    const cli::Answer answer = cli::tune(std::vector{race_job(1), race_job(2), race_job(1)}, {}, file);
    EXPECT_TRUE(answer.fine);
    ASSERT_EQ(answer.json["problems"].size(), 2U);
    const cli::Json& problem = answer.json["problems"][0];
    EXPECT_EQ(problem["untuned"]["config"], "vendor");
    EXPECT_EQ(problem["untuned_ours"]["config"], "favoured");
    EXPECT_EQ(problem["best"]["config"], "quick");
    EXPECT_NEAR(problem["vendor"]["time_us"].get<double>(), 9, 1e-3);
    EXPECT_EQ(problem["candidates"].size(), 5U);
    EXPECT_EQ(problem["candidates"][3]["estimated_us"], 12);
    EXPECT_THAT(answer.text, ::testing::ContainsRegex("best of ours +8.0 us +simt: quick +chosen"));
    EXPECT_THAT(answer.text, HasSubstr("skipped simt (wrong): it computes wrong values"));
    EXPECT_EQ(planning::read_tuning_file(file).size(), 2U);
    EXPECT_FALSE(exists(cache / "tuning.json"));
  });
}

TEST(TuneCommand, LabelsARehearsalAndRefusesWhatItCannotDo) {
  on_a_fake_t4([](const std::filesystem::path& cache) {
    const std::vector jobs{race_job(1)};
    EXPECT_THAT(error_of([&] { std::ignore = cli::tune(jobs, 41, {}); }), HasSubstr("at most 40"));
    EXPECT_THAT(error_of([&] { std::ignore = cli::tune(jobs, 16, {}); }), HasSubstr("this driver cannot"));

    const Rehearsal rehearsal("gtx 1660");
    const cli::Answer answer = cli::tune(jobs, {}, {});
    EXPECT_EQ(answer.json["device"], "Tesla T4");
    EXPECT_EQ(answer.json["rehearsing"], "GTX 1660");
    EXPECT_TRUE(answer.json["problems"][0]["vendor"].is_null());
    EXPECT_THAT(answer.text, HasSubstr("not those of a GTX 1660"));
    EXPECT_TRUE(exists(cache / "tuning.json"));

    field().sample_fits = false;
    const cli::Answer failed = cli::tune(jobs, {}, {});
    EXPECT_FALSE(failed.fine);
    EXPECT_THAT(failed.text, HasSubstr("not tuned: out of memory"));
  });
}

}  // namespace
}  // namespace warpfit::testing
