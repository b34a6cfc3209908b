#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "hardware/process.hpp"
#include "plan/toy.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// What `body` writes to stderr.
template <class Body>
std::string logged_by(const Body& body) {
  ::testing::internal::CaptureStderr();
  body();
  return ::testing::internal::GetCapturedStderr();
}

TEST(Planner, CountsCallsInOrderOfFirstUse) {
  ToyPlanner planner({toy_family<5>("cpu")});
  reset_report();
  for (const int problem : {2, 1, 2}) EXPECT_EQ(planner.ran(problem), "5 us");
  ASSERT_EQ(report().size(), 2);
  EXPECT_EQ(report()[0].problem, "size 2");
  EXPECT_EQ(report()[0].calls, 2);
  EXPECT_EQ(report()[0].ordinal, kHost);
  reset_report();
  planner.ran(2);
  ASSERT_EQ(report().size(), 1);
  EXPECT_EQ(report()[0].calls, 1);
  EXPECT_EQ(planner.plan_count(), 2);
}

TEST(Planner, ItsCacheAndRecordAreBounded) {
  ToyPlanner planner({toy_family<5>("cpu")});
  for (int problem = 0; problem < 10000; ++problem) planner.ran(problem);
  EXPECT_LE(planner.plan_count(), planning::kMostPlans);
  EXPECT_EQ(report().size(), planning::kMostRecords);
  EXPECT_EQ(report().back().problem, "size 9999");
  reset_report();
}

TEST(Planner, FallsThroughFamiliesThatFailAndRecordsWhy) {
  ToyPlanner planner(
      {toy_family<9>("cpu"), toy_family<7, Flaw::does_not_load>("wgmma"), toy_family<8, Flaw::declines>("cublaslt")});
  reset_report();
  EXPECT_EQ(logged_by([&] { EXPECT_EQ(planner.ran(), "9 us"); }), "") << "it is not much slower";
  EXPECT_EQ(planner.ran(), "9 us");
  ASSERT_EQ(report().size(), 1);
  EXPECT_EQ(report()[0].calls, 2);
  EXPECT_THAT(report()[0].decision.explanation(), HasSubstr("not wgmma: failed: a bad image"));
  EXPECT_THAT(report()[0].decision.explanation(), HasSubstr("not cublaslt: failed: no algorithm"));
}

TEST(Planner, WithNothingLeftGivesEveryReason) {
  ToyPlanner planner({toy_family<1, Flaw::does_not_load>("cpu")});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "not cpu: failed: a bad image", [&] { planner.ran(); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "cannot run size -1", [&] { planner.ran(-1); }));
}

TEST(Planner, DoesNotHideAFailedLaunchOrAListedPlansFailure) {
  ToyPlanner planner(
      {toy_family<1, Flaw::crashes>("mma"), toy_family<2, Flaw::declines>("simt"), toy_family<9>("cpu")});
  EXPECT_TRUE(fails_with(ErrorKind::runtime, "a bad stream", [&] { planner.ran(); }));
  const auto plans = planning::Plan::all(planner.request(1, Device::at(kHost), {}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "no algorithm", [&] { plans[2]->run(ToyCall{}, {}, nullptr); }));
}

TEST(Planner, LogsAMuchSlowerFallbackOnce) {
  in_fresh_process([] {
    ToyPlanner planner({toy_family<1, Flaw::does_not_load>("mma"), toy_family<9>("cpu")});
    EXPECT_THAT(logged_by([&] { planner.ran(1); }), HasSubstr("falls back from mma to cpu, an estimated 9.0x slower"));
    EXPECT_EQ(logged_by([&] { planner.ran(2); }), "");
  });
}

TEST(Switches, StrictRaisesInPlaceOfAFallback) {
  in_fresh_process([] {
    ToyPlanner planner({toy_family<8, Flaw::does_not_load>("mma"), toy_family<9>("cpu")});
    set_variable("WARPFIT_STRICT", "1");
    for (int call = 0; call < 2; ++call) {
      EXPECT_TRUE(fails_with(ErrorKind::unsupported, "from mma to cpu: failed: a bad image", [&] { planner.ran(1); }));
    }
    set_variable("WARPFIT_STRICT", "False");
    EXPECT_EQ(planner.ran(2), "9 us");
  });
}

TEST(Switches, DisableAndLogComeFromTheEnvironment) {
  in_fresh_process([] {
    ToyPlanner planner({toy_family<1>("mma"), toy_family<2>("simt"), toy_family<9>("cpu")});
    set_variable("WARPFIT_DISABLE", " MMA, simt,");
    set_variable("WARPFIT_LOG", "1");
    EXPECT_THAT(logged_by([&] { EXPECT_EQ(planner.ran(), "9 us"); }),
                HasSubstr("not simt: disabled by WARPFIT_DISABLE"));
    EXPECT_THAT(logged_by([&] { planner.ran(); }), Not(HasSubstr("toy")));
    set_variable("WARPFIT_DISABLE", "cublas");
    EXPECT_TRUE(fails_with(ErrorKind::bad_value, "WARPFIT_DISABLE names the unknown family \"cublas\"",
                           [&] { planner.ran(2); }));
  });
}

TEST(Switches, OnlyNestsAndBelongsToItsThread) {
  ToyPlanner planner({toy_family<1>("mma"), toy_family<2>("simt"), toy_family<9>("cpu")});
  {
    const Only outer({"CPU", "cutlass"});
    {
      const Only inner({"simt"});
      EXPECT_EQ(planner.ran(), "2 us");
    }
    EXPECT_EQ(planner.ran(), "9 us");
    EXPECT_EQ(std::async(std::launch::async, [&] { return planner.ran(); }).get(), "1 us");
  }
  EXPECT_TRUE(fails_with(ErrorKind::bad_value, "expected one of wgmma, mma", [] { const Only only({"wmma"}); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_value, "names no family", [] { const Only only({}); }));
  EXPECT_EQ(planner.ran(), "1 us");
}

TEST(Switches, OnlyLeavesAnAuxiliaryOperationItsGeneralFamily) {
  const Only only({"wgmma"});
  EXPECT_EQ(ToyPlanner({toy_family<9>("cpu")}, true).ran(), "9 us");
  EXPECT_TRUE(
      fails_with(ErrorKind::unsupported, "left out by only()", [] { ToyPlanner({toy_family<9>("cpu")}).ran(); }));
}

}  // namespace
}  // namespace warpfit::testing
