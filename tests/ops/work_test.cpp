#include "ops/linear/work.hpp"

#include <gmock/gmock.h>

#include <fstream>

#include "hardware/process.hpp"
#include "jit/parallel.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr Toolchain kCurrent{.nvrtc = Version{13, 0}};

/// The jobs of a report with one entry. `capability` is JSON.
std::vector<ops::Job> saved(const std::string& work, const std::string& capability) {
  const ScratchFolder folder;
  std::ofstream(folder.path() / "report.json")
      << R"({"version": 1, "entries": [{"capability": )" << capability << R"(, "work": )" << work << "}]}";
  return ops::jobs_in_report(folder.path() / "report.json");
}

std::vector<bool> input_is_quantised(std::span<const ops::Job> jobs, std::string_view gpu) {
  std::vector<bool> answers;
  for (const planning::Request& request : ops::requests_for(jobs, Device::named(gpu), kCurrent)) {
    answers.push_back(request.problem.find("quantize_input") != std::string::npos);
  }
  return answers;
}

TEST(Work, WhatRanIsReadBackAsTheSameProblem) {
  reset_report();
  const OperandCase by_column{ops::Scaling::block_1x128, {Arrangement::column_major}, DType::e8m0};
  for (const LinearCase& spec : std::vector<LinearCase>{
           {.leading = {3}, .n = 8, .k = 0, .dtype = DType::fp32},
           {.leading = {130}, .n = 10, .k = 9, .x = {.placement = {.offset = 1}}, .bias = TensorCase{}},
           {.leading = {2}, .n = 8, .k = 256, .x = by_column, .weight = {ops::Scaling::per_row}, .gated = true},
           {.leading = {2}, .n = 8, .k = 8, .activation = Activation::gelu_tanh, .residual = TensorCase{}}}) {
    linear(LinearTensors(spec, kHost).args());
  }
  std::vector<float> memory(64);
  const Tensor plain = Tensor::contiguous(memory.data(), DType::fp32, {2, 8});
  const Quantized narrow{Tensor::contiguous(&memory[16], DType::e4m3, {2, 8}),
                         Tensor::contiguous(&memory[32], DType::fp32, {2, 1})};
  quantize(plain, narrow);
  dequantize(narrow, plain);

  ASSERT_GE(report().size(), 6U);
  for (const ReportEntry& entry : report()) {
    const auto requests = ops::requests_for(saved(entry.work, "null"), Device::at(kHost), {});
    ASSERT_EQ(requests.size(), 1U);
    EXPECT_EQ(requests[0].op, entry.decision.op);
    EXPECT_EQ(requests[0].problem, entry.problem);
    EXPECT_EQ(requests[0].work, entry.work);
  }
}

TEST(Work, AShapeFollowsEachChipsDefaultUnlessItSaysOtherwise) {
  ops::LinearShape shape{.m = 65, .n = 128, .k = 128, .format = Format::fp8};
  EXPECT_THAT(input_is_quantised({{ops::job_for(shape)}}, "l4"), ElementsAre(true));
  EXPECT_THAT(input_is_quantised({{ops::job_for(shape), ops::job_for(shape)}}, "a100"), ElementsAre(false));
  shape.quantize_input = false;
  EXPECT_THAT(input_is_quantised({{ops::job_for(shape)}}, "l4"), ElementsAre(false));
}

TEST(Work, AReportFromOneChipAlsoGivesTheDefaultOfAnother) {
  const ops::Job job = ops::job_for({.m = 512, .n = 128, .k = 128, .format = Format::fp8});
  const auto work_on = [&](const char* gpu) { return job(Device::named(gpu), kCurrent, ops::Sizes::given).at(0).work; };
  EXPECT_THAT(input_is_quantised(saved(work_on("h100"), "\"9.0\""), "h100"), ElementsAre(true));
  EXPECT_THAT(input_is_quantised(saved(work_on("h100"), "\"9.0\""), "t4"), ElementsAre(true, false));
  EXPECT_THAT(input_is_quantised(saved(work_on("t4"), "\"7.5\""), "h100"), ElementsAre(false, true));
  // Not Hopper's default, so the caller had asked for it.
  EXPECT_THAT(input_is_quantised(saved(work_on("t4"), "\"9.0\""), "l4"), ElementsAre(false));
}

TEST(InParallel, RunsEachOnceAndPassesOnTheFirstFailure) {
  std::vector<int> runs(100);
  std::vector<std::size_t> shown;
  jit::in_parallel(runs.size(), [&](std::size_t i) { ++runs[i]; }, [&](std::size_t done) { shown.push_back(done); });
  EXPECT_THAT(runs, ::testing::Each(1));
  EXPECT_EQ(shown.front(), 0U);
  EXPECT_EQ(shown.back(), runs.size());
  const auto fail_at_seven = [](std::size_t i) {
    if (i == 7) throw Error(ErrorKind::runtime, "seven");
  };
  EXPECT_THAT(error_of([&] { jit::in_parallel(100, fail_at_seven); }), HasSubstr("seven"));
}

}  // namespace
}  // namespace warpfit::testing
