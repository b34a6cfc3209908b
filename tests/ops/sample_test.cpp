#include "ops/linear/sample.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <set>

#include "hardware/fake_timing.hpp"
#include "hardware/process.hpp"
#include "ops/altered.hpp"
#include "ops/linear/families.hpp"
#include "ops/quantize/sample.hpp"
#include "plan/private_stream.hpp"
#include "support/families.hpp"

namespace warpfit::ops {
namespace {

using planning::SampleSize;
using ::testing::HasSubstr;
using ::testing::Optional;

/// Seeded problems, with every layout that a real call can have.
class Problems {
 public:
  LinearProblem linear() {
    LinearProblem problem{.m = pick<int>({8, 64, 192}),
                          .n = 2 * pick<int>({1, 40, 129, 256, 1001}),
                          .k = pick<int>({2, 16, 131, 1024, 1283, 4096}),
                          .out = layout(floats()),
                          .activation = static_cast<Activation>(random_.below(5)),
                          .gated = coin()};
    const DType dtype = floats();
    problem.weight = coin() ? quantized(problem.k) : OperandLayout{layout(dtype)};
    problem.x = problem.weight.quantized() && coin() ? quantized(problem.k) : OperandLayout{layout(dtype)};
    problem.quantize_input = problem.weight.quantized() && !problem.x.quantized() && coin();
    if (out_columns(problem) == 1) problem.out = layout(floats(), Order::row_major);
    if (coin()) problem.bias = layout(floats());
    if (coin()) problem.residual = out_columns(problem) == 1 ? problem.out : layout(floats());
    return problem;
  }

  QuantizeProblem quantize() {
    const int columns = pick<int>({2, 128, 131, 1283});
    return {pick<int>({8, 320}), columns, layout(floats()), quantized(columns)};
  }

  QuantizeProblem microscaled() {
    const FormatParts parts = parts_of(pick({Format::mxfp8, Format::mxfp4, Format::nvfp4}));
    return {pick<int>({8, 192}),
            pick<int>({64, 202, 1280}),
            layout(floats()),
            {layout(parts.values), parts.scaling, parts.scales, false, pick<std::uint8_t>({0, 1, 16})}};
  }

 private:
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random_.below(std::ssize(values))];
  }
  bool coin() { return pick({false, true}); }
  DType floats() { return pick({DType::bf16, DType::fp16, DType::fp32}); }

  Layout layout(DType dtype) {
    return layout(dtype, pick({Order::row_major, Order::row_major, Order::column_major, Order::strided}));
  }
  Layout layout(DType dtype, Order order) {
    const int alignment = order == Order::strided ? 1 : pick({1, 4, 8, 16, 16, 16});
    return {dtype, order, static_cast<std::uint8_t>(std::max(alignment, size_of(dtype)))};
  }

  OperandLayout quantized(std::int64_t columns) {
    const Scaling blocks = columns > kScaleBlock ? Scaling::block_1x128 : Scaling::per_row;
    OperandLayout result{layout(DType::e4m3),
                         pick({Scaling::block_128x128, blocks, Scaling::per_row, Scaling::per_tensor}),
                         pick({DType::fp32, DType::fp32, DType::e8m0})};
    result.scales_side_by_side = result.scaling == Scaling::block_1x128 && result.scale_dtype == DType::fp32 && coin();
    return result;
  }

  Random random_;
};

TEST(Sample, HasItsProblemsLayoutsAndRemaindersAndPassesRightCode) {
  Problems problems;
  for (int i = 0; i < 120; ++i) {
    const LinearProblem problem = problems.linear();
    const SampleSize size = i % 3 == 0 ? SampleSize::full : SampleSize::probe;
    const Altered<LinearCall> candidate(cpu_linear(), problem, [&](LinearCall& call) {
      LinearProblem made = problem_of(call);
      EXPECT_EQ(out_columns(made) % kScaleBlock, out_columns(problem) % kScaleBlock);
      EXPECT_EQ(made.k % kScaleBlock, problem.k % kScaleBlock);
      EXPECT_GE(made.k, std::min<std::int64_t>(problem.k, 8 * kScaleBlock));
      if (size == SampleSize::probe) std::tie(made.m, made.n, made.k) = std::tie(problem.m, problem.n, problem.k);
      EXPECT_TRUE(made == problem) << in_words(made) << "\n" << in_words(problem);
    });
    EXPECT_EQ(linear_sample(problem, size, kHost, nullptr)->fault_of(candidate, {}), std::nullopt) << in_words(problem);
  }
}

constexpr Layout kBf16{DType::bf16, Order::row_major, 16};
constexpr Layout kFp32{DType::fp32, Order::row_major, 16};
constexpr Layout kFp8{DType::e4m3, Order::row_major, 16};

TEST(Sample, FindsEachKindOfWrongLinearKernel) {
  const LinearProblem problem{.m = 16,
                              .n = 4096,
                              .k = 7168,
                              .x = {kBf16},
                              .weight = {kFp8, Scaling::block_128x128},
                              .out = kBf16,
                              .bias = kBf16,
                              .residual = kBf16,
                              .activation = Activation::gelu,
                              .quantize_input = true};
  const auto sample = linear_sample(problem, SampleSize::probe, kHost, nullptr);
  const auto fault_with = [&](const std::function<void(LinearCall&)>& flaw) {
    return sample->fault_of(Altered<LinearCall>(cpu_linear(), problem, flaw), {});
  };
  EXPECT_EQ(fault_with({}), std::nullopt);
  EXPECT_THAT(fault_with([](LinearCall& call) { --call.out.rows; }), Optional(HasSubstr("[276, 0] is NaN")));
  EXPECT_THAT(fault_with([](LinearCall& call) { --call.out.columns; }), Optional(HasSubstr("not written")));
  const auto wrong = Optional(HasSubstr("has an error of"));
  EXPECT_THAT(fault_with([](LinearCall& call) { call.x.values.columns -= 8; }), wrong);
  EXPECT_THAT(fault_with([](LinearCall& call) { call.weight.scales.row_stride = 0; }), wrong);
  EXPECT_THAT(fault_with([](LinearCall& call) { call.bias.reset(); }), wrong);
  EXPECT_THAT(fault_with([](LinearCall& call) { call.residual.reset(); }), wrong);
  EXPECT_THAT(fault_with([](LinearCall& call) { call.activation = Activation::silu; }), wrong);
}

LinearProblem in_fp32(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.m = m, .n = n, .k = k, .x = {kFp32}, .weight = {kFp32}, .out = kFp32};
}

float& output_at(const LinearCall& call, std::int64_t row, std::int64_t column) {
  return static_cast<float*>(call.out.data)[row * call.out.row_stride + column];
}

TEST(Sample, FindsAnyOneWrongValueOfASmallOutput) {
  const LinearProblem problem = in_fp32(3, 5, 200);
  const auto sample = linear_sample(problem, SampleSize::full, kHost, nullptr);
  for (int cell = 0; cell < 3 * 5; ++cell) {
    const auto spoil = [&](const LinearCall& call) { output_at(call, cell / 5, cell % 5) += 1e-4F; };
    EXPECT_THAT(sample->fault_of(Altered<LinearCall>(cpu_linear(), problem, {}, spoil), {}),
                Optional(HasSubstr("out[" + std::to_string(cell / 5) + ", " + std::to_string(cell % 5) + "]")));
  }
}

TEST(Sample, ReachesTheLastCornerOfALargeOutput) {
  const LinearProblem problem = in_fp32(1024, 1000, 64);
  const auto sample = linear_sample(problem, SampleSize::full, kHost, nullptr);
  const auto spoil = [](const LinearCall& call) { output_at(call, 1023, 999) += 1; };
  EXPECT_THAT(sample->fault_of(Altered<LinearCall>(cpu_linear(), problem, {}, spoil), {}),
              Optional(HasSubstr("out[1023, 999]")));
}

TEST(Sample, OnAGpuKeepsToItsStreamAndGivesItsMemoryBack) {
  testing::in_fresh_process([] {
    const testing::FakeDriver& fake = testing::use_fake_driver({{"Tesla T4", {7, 5}, 40}});
    testing::fake_timing().has_memory = true;
    const planning::PrivateStream stream(0);
    const LinearProblem problem = in_fp32(8, 200, 301);
    for (const SampleSize size : {SampleSize::probe, SampleSize::full}) {
      const auto sample = linear_sample(problem, size, 0, stream.get());
      EXPECT_EQ(sample->fault_of(Altered<LinearCall>(cpu_linear(), problem, {}), {}), std::nullopt);
      std::set<void*> weights;
      const auto look = [&](LinearCall& call) { weights.insert(call.weight.values.data); };
      for (int turn = 0; turn < sample->turns(); ++turn)
        sample->launch(Altered<LinearCall>(cpu_linear(), problem, look), {}, turn);
      EXPECT_EQ(weights.size() * 200 * 301 * sizeof(float) > std::size_t{2} * testing::kFakeL2Bytes,
                size == SampleSize::full);
    }
    EXPECT_EQ(testing::fake_timing().live_objects, 0);
    EXPECT_FALSE(testing::fake_timing().misused || fake.broke_a_capture || fake.waited_for_other_work);
  });
}

TEST(Sample, TakesAnEmptySumAndRefusesAnAbsurdSize) {
  const LinearProblem empty = in_fp32(8, 5, 0);
  EXPECT_EQ(linear_sample(empty, SampleSize::probe, kHost, nullptr)
                ->fault_of(Altered<LinearCall>(cpu_linear(), empty, {}), {}),
            std::nullopt);
  const LinearProblem absurd = in_fp32(1 << 30, 1 << 30, 1 << 30);
  EXPECT_NE(linear_sample(absurd, SampleSize::probe, kHost, nullptr), nullptr);
  EXPECT_TRUE(testing::fails_with(ErrorKind::runtime, "more than 8 GiB",
                                  [&] { std::ignore = linear_sample(absurd, SampleSize::full, kHost, nullptr); }));
}

TEST(Sample, PassesRightQuantisersAndFindsWrongOnes) {
  Problems problems;
  for (int i = 0; i < 84; ++i) {
    const QuantizeProblem problem = i < 60 ? problems.quantize() : problems.microscaled();
    for (const auto& [family, make] :
         {std::pair{cpu_quantize(), &quantize_sample}, std::pair{cpu_dequantize(), &dequantize_sample}}) {
      const auto sample = make(problem, i % 3 == 0 ? SampleSize::full : SampleSize::probe, kHost, nullptr);
      const auto look = [&](QuantizeCall& call) {
        EXPECT_TRUE(layout_of(call.plain) == problem.plain && layout_of(call.quantized) == problem.quantized);
      };
      EXPECT_EQ(sample->fault_of(Altered<QuantizeCall>(family, problem, look), {}), std::nullopt) << i;
      const auto stop_early = [](QuantizeCall& call) { call.quantized.values.rows = --call.plain.rows; };
      EXPECT_NE(sample->fault_of(Altered<QuantizeCall>(family, problem, stop_early), {}), std::nullopt) << i;
      const auto repeat_a_row = [](QuantizeCall& call) {
        call.plain.row_stride = call.quantized.values.row_stride = 0;
      };
      EXPECT_NE(sample->fault_of(Altered<QuantizeCall>(family, problem, repeat_a_row), {}), std::nullopt) << i;
    }
  }
}

}  // namespace
}  // namespace warpfit::ops
