// What grouped products and the microscaled formats do before any kernel runs.
#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <set>

#include "grouped/grouped_case.hpp"
#include "ops/altered.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/sample.hpp"
#include "ops/linear/work.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ops::GroupedShape;
using ops::LinearCall;
using ops::LinearProblem;
using ::testing::HasSubstr;
using enum ErrorKind;

constexpr Toolchain kCurrent{.nvrtc = Version{13, 0}};

::testing::AssertionResult refuses(const GroupedCase& spec, ErrorKind kind, std::string_view text,
                                   const std::function<void(GroupedLinearArgs&)>& change) {
  const GroupedTensors tensors(spec, kHost);
  GroupedLinearArgs args = tensors.args();
  change(args);
  return fails_with(kind, text, [&] { grouped_linear(args); });
}

Quantized& weight_of(GroupedLinearArgs& args) { return std::get<Quantized>(args.weight); }

TEST(GroupedArguments, BadGroupsAreRefusedByName) {
  const GroupedCase spec{.n = 8, .k = 32};
  EXPECT_TRUE(refuses(spec, bad_value, "0 of offsets, counts and row_groups", [](auto& a) { a.groups = {}; }));
  EXPECT_TRUE(refuses(spec, bad_value, "2 of offsets", [](auto& a) { a.groups.counts = a.groups.offsets; }));
  EXPECT_TRUE(refuses(spec, bad_value, "with counts expected [4, M, K]",
                      [](auto& a) { a.groups = {.counts = a.groups.offsets}; }));
  EXPECT_TRUE(refuses(spec, bad_value, "expected [98], one for each row",
                      [](auto& a) { a.groups = {.row_groups = a.groups.offsets}; }));
  EXPECT_TRUE(
      refuses(spec, bad_type, "offsets has dtype int64", [](auto& a) { a.groups.offsets->dtype = DType::int64; }));
  EXPECT_TRUE(
      refuses(spec, bad_value, "offsets has shape [3]; expected [4]", [](auto& a) { a.groups.offsets->shape[0] = 3; }));
  EXPECT_TRUE(refuses(spec, bad_value, "offsets is on GPU 0", [](auto& a) { a.groups.offsets->device = 0; }));
  EXPECT_TRUE(refuses(spec, bad_value, "expected_rows is -1", [](auto& a) { a.groups.expected_rows = -1; }));
  EXPECT_TRUE(refuses(spec, bad_value, "expected [G, N, 32]", [](auto& a) { a.weight = a.x; }));
  EXPECT_TRUE(refuses(spec, bad_value, "interleaved is true", [](auto& a) { a.interleaved = true; }));
  EXPECT_TRUE(refuses(spec, bad_value, "expected a gate", [](auto& a) { a.activation = Activation::clamped_swiglu; }));
  EXPECT_TRUE(refuses(spec, bad_value, "quantize_input is true", [](auto& a) { a.quantize_input = true; }));
}

TEST(GroupedArguments, BadFormatsAreRefusedByName) {
  const GroupedCase spec{.n = 8, .k = 64, .weight = {Format::nvfp4}};
  EXPECT_TRUE(
      refuses(spec, bad_type, "expected e2m1x2 for nvfp4", [](auto& a) { weight_of(a).data.dtype = DType::e4m3; }));
  EXPECT_TRUE(refuses(spec, bad_type, "expected e8m0 for mxfp4", [](auto& a) { weight_of(a).format = Format::mxfp4; }));
  EXPECT_TRUE(refuses(spec, bad_value, "expected [4, 8, 4], a scale for each 16",
                      [](auto& a) { weight_of(a).scales.shape[2] = 2; }));
  EXPECT_TRUE(refuses(spec, bad_value, "expected one element, or [4]",
                      [](auto& a) { weight_of(a).global_scale->shape[0] = 2; }));
  EXPECT_TRUE(refuses(spec, bad_type, "e2m1x2 and no scales", [](auto& a) { a.weight = Tensor(weight_of(a).data); }));
  EXPECT_TRUE(refuses({.n = 8, .k = 64, .x = {Format::fp8}, .weight = {Format::mxfp4}}, bad_type,
                      "x is fp8 and weight is mxfp4", [](auto&) {}));
}

TEST(GroupedBackward, DecodesALargeWeightInSlices) {
  // All the groups are one matrix in memory. Decoded to fp32, 128 of their columns fill a slice.
  constexpr std::int64_t kGroups = 4096;
  constexpr std::int64_t kN = 72;
  constexpr std::int64_t kK = 138;
  std::mt19937 random(2);
  const FormatOperand weight({Format::mxfp4}, DType::fp32, {1, kN, kK}, kHost, random);
  Quantized shared = std::get<Quantized>(weight.view());
  for (Tensor* part : {&shared.data, &shared.scales}) part->shape[0] = kGroups, part->strides[0] = 0;
  std::vector<int> offsets(kGroups, 1);
  offsets.back() = 3;
  const TestTensor x(DType::fp32, {3, kK}, kHost);
  const TestTensor grad_x(DType::fp32, {3, kK}, kHost);
  const TestTensor grad_out = TestTensor(DType::fp32, {3, kN}, kHost).fill_uniform(random, -1, 1);
  reset_report();
  grouped_linear_backward({grad_out.view(),
                           x.view(),
                           shared,
                           {Tensor::contiguous(offsets.data(), DType::int32, {kGroups})},
                           grad_x.view()});
  EXPECT_EQ(calls_of("grouped_linear"), 2);
  EXPECT_TRUE(matches(grad_x.values(), product(grad_out.matrix(), transposed(exactly({kN, kK}, weight.values())))));
}

TEST(MicroscaledLinear, GivesEachMatrixOfXItsGlobalScaleAndHasAGradient) {
  std::mt19937 random(6);
  const FormatOperand x({Format::nvfp4}, DType::fp32, {3, 5, 70}, kHost, random);
  const FormatOperand weight({Format::nvfp4}, DType::fp32, {9, 70}, kHost, random);
  const Bounded weights = rounded(exactly({9, 70}, weight.values()), DType::fp32);
  const TestTensor out(DType::fp32, {3, 5, 9}, kHost);
  linear({x.view(), weight.view(), out.view()});
  EXPECT_TRUE(matches(out.values(), product(exactly({15, 70}, x.values()), weights)));

  const TestTensor plain(DType::fp32, {3, 5, 70}, kHost);
  const TestTensor grad_x(DType::fp32, {3, 5, 70}, kHost);
  linear_backward({.grad_out = out.view(), .x = plain.view(), .weight = weight.view(), .grad_x = grad_x.view()});
  EXPECT_TRUE(matches(grad_x.values(), product(out.matrix(), transposed(weights))));
}

TEST(GroupedPlan, RunsOtherRowCountsButNoOtherWeight) {
  const GroupedTensors first({.n = 8, .k = 32}, kHost);
  const GroupedTensors second({.sizes = {1, 200, 0, 3}, .n = 8, .k = 32}, kHost);
  const GroupedLinearPlan planned = plan(first.args(), Device::at(kHost));
  EXPECT_EQ(planned.decision().op, "grouped_linear");
  ASSERT_TRUE(planned.accepts(second.args()));
  second.reset_out();
  planned.run(second.args(), nullptr);
  EXPECT_EQ(second.faults(second.expected(0)), "");
  EXPECT_FALSE(planned.accepts(GroupedTensors({.sizes = {1, 2}, .n = 8, .k = 32}, kHost).args()));
  EXPECT_EQ(all_plans(first.args(), Device::at(kHost)).size(), 1);
}

TEST(GroupedPlan, EveryChipWithTensorCoresUsesThemInEveryFormat) {
  std::vector<Device> devices{Device::named("13.0")};
  std::ranges::copy(Device::catalogue(), std::back_inserter(devices));
  std::set<Version> seen;
  for (const Device& device : devices) {
    if (!device.features.has(Feature::load_matrix) || !device.features.has(Feature::fp16_tensor_cores) ||
        !seen.insert(device.capability).second)
      continue;
    const DType dtype = device.features.has(Feature::bf16_tensor_cores) ? DType::bf16 : DType::fp16;
    for (const Format format : {Format::fp8, Format::mxfp8, Format::mxfp4, Format::nvfp4}) {
      const GroupedShape shape{{.m = 128, .n = 4096, .k = 7168, .dtype = dtype, .format = format}, 32, true};
      const Decision decision = plan(ops::args_for(shape), device, kCurrent).decision();
      ASSERT_TRUE(decision.chosen) << decision.explanation();
      EXPECT_EQ(decision.chosen->family, device.features.has(Feature::wgmma) ? "wgmma" : "mma")
          << decision.explanation();
      EXPECT_LE(decision.chosen->shared_bytes, device.shared_bytes_per_block);
      if (format != Format::fp8) {
        EXPECT_THAT(decision.explanation(), HasSubstr("emulated"));
      }
    }
  }
  EXPECT_GT(seen.size(), 8);
}

TEST(GroupedPlan, QuantisesOnlyFp8ByDefaultAndByAGroupsRows) {
  const auto quantizes = [](const GroupedShape& shape) {
    const auto requests = ops::job_for(shape)(Device::named("h100"), kCurrent, ops::Sizes::given);
    return requests.at(0).problem.find("quantize_input") != std::string::npos;
  };
  const auto product = [](std::int64_t m, Format format) {
    return ops::LinearShape{.m = m, .n = 128, .k = 128, .format = format};
  };
  EXPECT_FALSE(quantizes({product(512, Format::fp8), 8}));
  EXPECT_TRUE(quantizes({product(520, Format::fp8), 8}));
  EXPECT_FALSE(quantizes({product(128, Format::fp8), 8, true}));
  EXPECT_TRUE(quantizes({product(128, Format::fp8), 8, true, 100}));
  EXPECT_TRUE(quantizes({product(2048, Format::fp8), 8, true}));
  EXPECT_FALSE(quantizes({product(8192, Format::mxfp8), 8}));
}

TEST(GroupedPlan, TheGridHoldsTheTilesOfAnyOffsets) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 500; ++trial) {
    const int height = 8 << (trial % 5);
    LinearCall call{.groups = {.count = 1 + (trial % 9), .kind = Grouping::offsets}};
    std::int64_t tiles = 0;
    for (int group = 0; group < call.groups.count; ++group) {
      const auto rows = static_cast<std::int64_t>(trial % 2 == 0 ? 1 + (random() % 3 * height) : random() % 300);
      call.out.rows += rows;
      tiles += ops::divide_up(rows, height);
    }
    // One row past a tile in every group is the worst case.
    EXPECT_GE(most_row_tiles(call, height), tiles);
    EXPECT_TRUE(trial % 2 == 1 || most_row_tiles(call, height) == tiles);
  }
}

TEST(GroupedWork, EachProblemIsReadBackAndItsSamplePassesRightCode) {
  for (const auto& [name, spec, for_every_plan, backward] : grouped_cases(DType::bf16)) {
    if (for_every_plan || backward || spec.sizes.size() > 8 || spec.k > 400) continue;
    const LinearProblem problem = problem_of(GroupedTensors(spec, kHost).call());
    ops::WorkFields fields = ops::WorkFields::reading(ops::work_of(problem));
    const auto requests = ops::read_linear_job(fields, Device::at(kHost))(Device::at(kHost), {}, ops::Sizes::given);
    EXPECT_EQ(requests.at(0).problem, in_words(problem)) << name;

    const ops::Altered<LinearCall> candidate(ops::cpu_linear(), problem, [&](const LinearCall& call) {
      EXPECT_EQ(in_words(problem_of(call)), in_words(problem));
    });
    EXPECT_EQ(ops::linear_sample(problem, planning::SampleSize::full, kHost, nullptr)->fault_of(candidate, {}),
              std::nullopt)
        << name;
  }
}

TEST(GroupedWork, TheProbeFindsEachKindOfWrongKernel) {
  for (const Grouping grouping : {Grouping::offsets, Grouping::counts, Grouping::segments}) {
    const GroupedCase spec{.grouping = grouping,
                           .n = 32,
                           .k = 64,
                           .weight = {Format::nvfp4},
                           .bias = TensorCase{},
                           .gated = true,
                           .interleaved = true};
    const LinearProblem problem = problem_of(GroupedTensors(spec, kHost).call());
    const auto sample = ops::linear_sample(problem, planning::SampleSize::probe, kHost, nullptr);
    const auto is_found = [&](const std::function<void(LinearCall&)>& flaw) {
      return sample->fault_of(ops::Altered<LinearCall>(ops::cpu_linear(), problem, flaw), {}).has_value();
    };
    EXPECT_FALSE(is_found([](LinearCall&) {}));
    EXPECT_TRUE(is_found([](LinearCall& call) { call.weight.values.group_stride = 0; }));
    EXPECT_TRUE(is_found([](LinearCall& call) { call.weight.scales.group_stride = 0; }));
    EXPECT_TRUE(is_found([](LinearCall& call) { call.weight.global_scale.group_stride = 0; }));
    EXPECT_TRUE(is_found([](LinearCall& call) { call.bias->group_stride = 0; }));
    EXPECT_TRUE(is_found([](LinearCall& call) { call.interleaved = false; }));
    EXPECT_TRUE(is_found([](LinearCall& call) { call.groups.count = 1; }));
  }
}

}  // namespace
}  // namespace warpfit::testing
