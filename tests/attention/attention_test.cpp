#include <gmock/gmock.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <random>

#include "attention/attention_case.hpp"
#include "ops/attention/work.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

class Attention : public FamilyTest {
 protected:
  [[nodiscard]] static ::testing::AssertionResult case_runs_right(const AttentionCase& spec) {
    return AttentionTensors(spec, device()).runs_right();
  }
};

AttentionCase random_case(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto sometimes = [&] { return random() % 3 == 0; };
  const int kv_heads = pick({1, 2});
  AttentionCase spec{
      .sizes = {pick({1, 2}), kv_heads * pick({1, 2}), kv_heads, pick({1, 7, 33, 131}), pick({1, 20, 129, 260}),
                pick({1, 8, 19}), pick({3, 16})},
      .dtype = pick({DType::fp16, DType::bf16, DType::fp32, DType::e4m3}),
      .placement = {pick({Arrangement::dense, Arrangement::padded, Arrangement::column_major, Arrangement::spaced,
                          Arrangement::swapped}),
                    pick({0, 1, 2, 3})},
      .options = {.causal = sometimes(), .alignment = pick({Alignment::top_left, Alignment::bottom_right})},
      .sinks = sometimes(),
      .alibi = sometimes(),
      .seed = seed};
  if (sometimes()) spec.options.window.left = pick({0, 5, 130});
  if (sometimes()) spec.options.window.right = pick({0, 5, 130});
  if (sometimes()) spec.options.softcap = 1.5F;
  if (sometimes()) spec.options.scale = -0.25F;
  if (sometimes()) spec.options.dropout = {0.3F, random(), random()};
  if (sometimes()) spec.mask = pick({DType::boolean, DType::fp32});
  return spec;
}

TEST_P(Attention, RandomCombinationsOfOptions) {
  for (unsigned seed = 0; seed < 100; ++seed) ASSERT_TRUE(case_runs_right(random_case(seed))) << "seed " << seed;
  for (const ReportEntry& entry : report()) EXPECT_EQ(entry.decision.chosen->family, family());
  EXPECT_EQ(calls_of("attention"), 100);
}

TEST_P(Attention, HeadSizes) {
  for (const int width : {72, 80, 100, 136, 224, 512}) {
    EXPECT_TRUE(case_runs_right({.sizes = {.width = width, .value_width = width}})) << width;
  }
  for (const DType dtype : {DType::bf16, DType::e4m3}) {
    EXPECT_TRUE(case_runs_right({.sizes = {.width = 192, .value_width = 128}, .dtype = dtype}));
  }
}

TEST_P(Attention, CausalInBothAlignments) {
  for (const Alignment alignment : {Alignment::top_left, Alignment::bottom_right}) {
    const AttentionOptions options{.causal = true, .alignment = alignment};
    EXPECT_TRUE(case_runs_right({.sizes = {.queries = 2, .keys = 5}, .options = options}));
    EXPECT_TRUE(case_runs_right({.sizes = {.queries = 5, .keys = 2}, .options = options}));
  }
}

TEST_P(Attention, EmptySizesGiveZeros) {
  for (const AttentionSizes sizes : {AttentionSizes{.batch = 0}, {.queries = 0}, {.keys = 0}}) {
    EXPECT_TRUE(case_runs_right({.sizes = sizes, .sinks = true, .mask = DType::bf16}));
    EXPECT_TRUE(case_runs_right({.sizes = sizes}));
  }
}

TEST_P(Attention, BatchOrHeadsOf65536) {
  EXPECT_TRUE(case_runs_right({.sizes = {65536, 1, 1, 1, 2, 1, 1}}));
  EXPECT_TRUE(case_runs_right({.sizes = {1, 65536, 65536, 1, 2, 1, 1}}));
}

TEST_P(Attention, RowsPast2To31Elements) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 30) + 16;
  AttentionTensors tensors({.sizes = {1, 1, 1, 2, 3}, .dtype = DType::e4m3}, device());
  const Memory far(2 * kStride + 16, device());
  const Values keys = tensors.k.values();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    far.write(i / 16 * kStride + i % 16, Bytes{static_cast<std::uint8_t>(encode(DType::e4m3, keys[i]))});
  }
  tensors.args.forward.k.data = far.data();
  tensors.args.forward.k.strides[2] = kStride;
  EXPECT_TRUE(tensors.runs_right());
}

TEST_P(Attention, LengthsAreClampedAndKeysPastThemAreNotRead) {
  AttentionTensors tensors({.sizes = {.batch = 3, .heads = 1, .kv_heads = 1}}, device());
  const std::vector<std::int32_t> lengths{5, INT_MIN, INT_MAX};
  for (const TestTensor* each : {&tensors.k, &tensors.v}) {
    Values values = each->values();
    std::fill(&values[std::size_t{5} * 16], &values[std::size_t{26} * 16], NAN);
    each->fill(values);
  }
  const Indices on_device(lengths, device());
  tensors.args.forward.options.sequences.kv_lengths = on_device.view();
  tensors.extra = [&](double score, const Pair& pair) { return pair.key < lengths[pair.batch] ? score : kHidden; };
  EXPECT_TRUE(tensors.runs_right());
}

TEST_P(Attention, PackedSequencesAreClampedAndLeaveNoRowUnwritten) {
  AttentionTensors tensors({.sizes = {.batch = 1, .queries = 5, .keys = 8}}, device());
  const Indices q_offsets({1, 1, 2, 2, 3}, device());  // Lengths 0, 1, 0, 1 against 0, 3, 0, 5.
  const Indices kv_offsets({-7, 0, 3, 3, INT_MAX}, device());
  tensors.args.forward.options.sequences = {.q_offsets = q_offsets.view(), .kv_offsets = kv_offsets.view()};
  tensors.extra = [](double score, const Pair& pair) { return pair.query == (pair.key < 3 ? 1 : 2) ? score : kHidden; };
  EXPECT_TRUE(tensors.runs_right());
}

TEST_P(Attention, PagesOutOfRangeAreClamped) {
  AttentionTensors tensors({}, device());
  const Indices pages({INT_MIN, INT_MAX}, device());
  tensors.args.forward.options.sequences.page_table =
      Tensor::contiguous(pages.view().data, DType::int32, {2, 1}, device());
  EXPECT_TRUE(tensors.runs_right());
}

TEST_P(Attention, ScoreAndMaskFunctionsWithACapturedGradient) {
  constexpr int kLength = 300;
  AttentionTensors tensors(
      {.sizes = {2, 2, 1, kLength, kLength, 4, 4}, .dtype = DType::fp32, .options = {.softcap = 3}}, device());
  const TestTensor table(DType::fp32, {5}, device());
  const TestTensor grad_table(DType::fp32, {5}, device());
  const Values biases{0.5, -1, 0, 2, 0.25};
  table.fill(biases);
  grad_table.fill(Values(5));
  expr::Array array = expr::Array::of(table.view());
  array.gradient = static_cast<float*>(grad_table.view().data);
  const expr::Expr slot = (expr::query() + expr::key() + expr::head() + expr::batch()) % 5;
  tensors.args.forward.options.score_mod = expr::sin(expr::score()) + expr::Captured(array)(slot);
  // Of the tiles, some are empty, some are full, and the first queries have no key.
  tensors.args.forward.options.mask_mod = expr::key() < expr::query() - 2;
  tensors.extra = [&](double score, const Pair& at) {
    return at.key < at.query - 2 ? std::sin(score) + biases[(at.query + at.key + at.head + at.batch) % 5] : kHidden;
  };
  EXPECT_TRUE(tensors.runs_right());

  Values sums(5);
  const Values gradients = tensors.expected().grad_scores;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const std::size_t plane = i / kLength / kLength;
    sums[(i % kLength + i / kLength % kLength + plane % 2 + plane / 2) % 5] += gradients[i];
  }
  EXPECT_TRUE(is_close(grad_table.values(), sums, DType::fp16));
}

TEST_P(Attention, EmptyTilesAreNotRead) {
  AttentionTensors tensors({.sizes = {1, 1, 1, 3, 1024, 4, 4}}, device());
  Values values = tensors.v.values();
  std::fill(values.begin() + std::ssize(values) / 2, values.end(), NAN);
  tensors.v.fill(values);
  tensors.args.forward.options.mask_mod = expr::key() < 100;
  tensors.extra = [](double score, const Pair& pair) { return pair.key < 100 ? score : kHidden; };
  EXPECT_TRUE(tensors.runs_right());
}

TEST_P(Attention, MaxScoresLeaveOutTheSink) {
  AttentionTensors tensors({.sizes = {.keys = 200}, .sinks = true}, device());
  const TestTensor largest(DType::fp32, tensors.lse.shape(), device());
  tensors.args.forward.max_scores = largest.view();
  tensors.args.forward.options.score_mod = -5.0 - expr::abs(expr::key() - 150);
  attention(tensors.args.forward);
  EXPECT_THAT(largest.values(), Each(-5));
}

INSTANTIATE_TEST_SUITE_P(Family, Attention, ::testing::Values("cpu"), family_name);

TEST(AttentionPlans, NoFamilyServesAGpuYet) {
  const AttentionTensors tensors({}, kHost);
  EXPECT_EQ(explain(tensors.args, Device::at(kHost), {}).chosen->family, "cpu");
  EXPECT_THAT(explain(tensors.args.forward, Device::named("h100"), {}).explanation(),
              HasSubstr("no family can run it"));
}

TEST(AttentionPlans, LengthsAndRunTimeValuesShareProblems) {
  AttentionArgs args = AttentionTensors({}, kHost).args.forward;
  const auto problem = [&](std::int64_t keys) {
    args.k = args.v = Tensor::contiguous(nullptr, DType::bf16, {2, 2, keys, 16});
    args.options = {.scale = static_cast<double>(keys), .mask_mod = expr::key() < expr::scalar(keys)};
    return ops::problem_of(ops::call_of(args, ops::Purpose::plan));
  };
  int changes = 0;
  for (int keys = 1; keys < 10000; ++keys) changes += problem(keys) == problem(keys + 1) ? 0 : 1;
  EXPECT_LT(changes, 50);
}

TEST(AttentionPlans, WorkReadsBack) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const AttentionTensors tensors(random_case(seed), kHost);
    const bool backward = tensors.spec.dtype != DType::e4m3 && seed % 2 == 0;
    const std::string work =
        ops::work_of(ops::problem_of(backward ? ops::call_of(tensors.args, ops::Purpose::plan)
                                              : ops::call_of(tensors.args.forward, ops::Purpose::plan)));
    ops::WorkFields fields = ops::WorkFields::reading(work);
    const ops::Job job = backward ? ops::read_attention_backward_job(fields, {}) : ops::read_attention_job(fields, {});
    EXPECT_EQ(job(Device::at(kHost), {}, ops::Sizes::given).at(0).work, work);
  }
}

TEST(AttentionArguments, AreRefusedByName) {
  const AttentionTensors tensors({}, kHost);
  const AttentionTensors fp8({.dtype = DType::e4m3}, kHost);
  const Indices pages({0, 1}, kHost);
  const auto refuses = [&](ErrorKind kind, std::string_view text,
                           const std::function<void(AttentionGradArgs&)>& change) {
    AttentionGradArgs args = tensors.args;
    change(args);
    EXPECT_TRUE(fails_with(kind, text, [&] { attention_backward(args); })) << text;
  };
  using enum ErrorKind;
  refuses(bad_value, "lse is missing", [](auto& args) { args.forward.lse.reset(); });
  refuses(bad_value, "grad_k overlaps k", [](auto& args) { args.grad_k = args.forward.k; });
  refuses(bad_value, "grad_q has shape [2, 2, 13, 16]", [](auto& args) { args.grad_q = args.grad_k; });
  refuses(bad_value, "grad_sinks is given", [&](auto& args) { args.grad_sinks = tensors.grad_sinks.view(); });
  refuses(bad_value, "v has null data", [](auto& args) { args.forward.v.data = nullptr; });
  refuses(bad_value, "left side is -1", [](auto& args) { args.forward.options.window.left = -1; });
  refuses(bad_type, "FP8 attention is forward only", [&](auto& args) { args = fp8.args; });
  refuses(bad_value, "paged attention is forward only", [&](auto& args) {
    args.forward.options.sequences.page_table = Tensor::contiguous(pages.view().data, DType::int32, {2, 1});
  });
}

}  // namespace
}  // namespace warpfit::testing
