#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "plan/cost.hpp"
#include "plan/toy.hpp"
#include "support/rejection.hpp"

namespace warpfit::testing {
namespace {

using planning::Origin;
using planning::Plan;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Toolchain kCurrent{.nvrtc = Version{13, 0}};

planning::Request request_on(std::string_view gpu, const Toolchain& toolchain = kCurrent, int problem = 1) {
  const ToyPlanner planner({toy_family<30>("wgmma", Origin::compiled_at_run_time, {Feature::wgmma}),
                            toy_family<20>("cublaslt", Origin::vendor), toy_family<90>("simt", Origin::built_in),
                            toy_family<1, Flaw::too_large>("mma", Origin::compiled_at_run_time), toy_family<1>("cpu")});
  return planner.request(problem, Device::named(gpu), toolchain);
}

TEST(Ranking, OurProvenFamilyGoesBeforeAVendorsLibrary) {
  const Decision decision = Plan::best(request_on("h100"))->decision();
  EXPECT_EQ(decision.chosen->family, "wgmma");
  EXPECT_EQ(decision.chosen->config, "30 us");
  EXPECT_EQ(decision.chosen->target, "sm_90a");
  EXPECT_EQ(decision.chosen->evidence, Evidence::proven);
  EXPECT_THAT(rejection_of(decision, "cublaslt").reason, HasSubstr("not loaded"));
  EXPECT_EQ(rejection_of(decision, "simt").reason, "slower: estimated 90.0 us against 30.0");
  EXPECT_THAT(rejection_of(decision, "mma").reason, HasSubstr("shared memory"));
  EXPECT_EQ(rejection_of(decision, "cpu").reason, "the tensors are on a GPU");
}

TEST(Ranking, ElsewhereTheVendorGoesFirstOnCondition) {
  for (const char* gpu : {"t4", "rtx-5090", "13.0"}) {
    const Decision decision = Plan::best(request_on(gpu))->decision();
    EXPECT_EQ(decision.chosen->evidence, Evidence::vendor);
    EXPECT_EQ(decision.chosen->target, std::nullopt);
    EXPECT_THAT(decision.chosen->notes, Contains(HasSubstr("conditional on cublaslt loading; our runner-up is simt")));
    EXPECT_THAT(rejection_of(decision, "wgmma").reason, HasSubstr("lacks wgmma"));
  }
}

TEST(Ranking, AMissingCompilerIsAFallback) {
  const Decision decision = Plan::best(request_on("h100", {}))->decision();
  EXPECT_EQ(decision.chosen->family, "cublaslt");
  EXPECT_THAT(decision.chosen->notes, Contains("a fallback from wgmma"));
  EXPECT_THAT(rejection_of(decision, "wgmma").reason, HasSubstr("NVRTC"));
}

TEST(Ranking, ListsEveryConfigurationInOrder) {
  std::vector<std::string> configs;
  for (const auto& plan : Plan::all(request_on("h100"))) configs.push_back(plan->decision().chosen->config);
  EXPECT_THAT(configs, ElementsAre("30 us", "31 us", "20 us", "21 us", "90 us", "91 us"));
}

TEST(Ranking, MeasuredOptionsGoFirstAcrossTiers) {
  planning::Request request = request_on("h100");
  request.measured = {{"wgmma", "31 us", 12}, {"simt", "91 us", 8}, {"cublaslt", "20 us", 9}, {"wgmma", "gone", 1}};
  std::vector<std::string> configs;
  for (const auto& plan : Plan::all(request)) configs.push_back(plan->configuration().summary().config);
  EXPECT_THAT(configs, ElementsAre("91 us", "20 us", "31 us", "30 us", "21 us", "90 us"));

  const Decision decision = Plan::best(request)->decision();
  EXPECT_EQ(nlohmann::json::parse(decision.json())["chosen"]["measured_us"], 8);
  EXPECT_THAT(decision.explanation(), HasSubstr("measured 8.0 us by tuning"));
  EXPECT_EQ(rejection_of(decision, "cublaslt").reason, "slower: measured 9.0 us against 8.0");

  request.switches.disabled = planning::family_named("simt");
  EXPECT_EQ(Plan::best(request)->decision().chosen->family, "cublaslt");
}

TEST(Decisions, AreJson) {
  const auto json = nlohmann::json::parse(Plan::best(request_on("h100"))->decision().json());
  EXPECT_EQ(json["capability"], "9.0");
  EXPECT_EQ(json["sms"], 132);
  EXPECT_EQ(json["chosen"]["target"], "sm_90a");
  EXPECT_EQ(json["chosen"]["evidence"], "proven");
  EXPECT_EQ(json["chosen"]["estimated_us"], 30);
  EXPECT_EQ(json["rejected"].size(), 4);
  EXPECT_EQ(json["rejected"][3]["remedy"], "move them to host memory");
}

TEST(Decisions, SayWhenNothingRuns) {
  const Decision decision = Plan::best(request_on("t4", kCurrent, -1))->decision();
  EXPECT_TRUE(nlohmann::json::parse(decision.json())["chosen"].is_null());
  EXPECT_THAT(decision.explanation(), HasSubstr("no family can run it"));
  EXPECT_THAT(decision.explanation(), HasSubstr("not simt: it is negative\n    remedy: negate it"));
}

TEST(Roofline, TakesTheLongerOfMemoryAndArithmetic) {
  const Device device{
      .capability = {1, 0}, .sms = 10, .bandwidth_gbs = 100, .clock_ghz = 1, .fp32_flops_per_clock = 100};
  planning::Work work{.bytes = 1e6, .flops = 1e6, .bandwidth_share = 1, .compute_share = 1, .launches = 0};
  EXPECT_DOUBLE_EQ(roofline_us(device, work), 10);
  work.flops = 5e7;
  work.unit = planning::Unit::tensor_cores;
  EXPECT_DOUBLE_EQ(roofline_us(device, work), 50) << "it has no tensor cores";
  EXPECT_DOUBLE_EQ(planning::wave_fill(device, 15), 0.75);
}

}  // namespace
}  // namespace warpfit::testing
