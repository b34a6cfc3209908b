#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "attention/attention_tensors.hpp"
#include "attention/cases.hpp"
#include "ops/attention/work.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

/// Calls through the public functions, both directions in turn. families_test.cpp has the options one by one.
class Attention : public FamilyTest {
 protected:
  [[nodiscard]] static bool serves(const AttentionTensors& tensors) {
    const auto is_ours = [](const Decision& decision) {
      return decision.chosen && decision.chosen->family == family();
    };
    return is_ours(explain(tensors.args.forward, gpu())) &&
           (!tensors.spec.has_backward() || is_ours(explain(tensors.args, gpu())));
  }

  static void expect_right(const AttentionTensors& tensors) {
    if (!serves(tensors)) GTEST_SKIP() << "the family does not take " << tensors.spec;
    EXPECT_TRUE(tensors.runs_right());
    for (const ReportEntry& entry : report()) EXPECT_EQ(entry.decision.chosen->family, family());
  }
};

TEST_P(Attention, CausalInBothAlignments) {
  for (const Alignment alignment : {Alignment::top_left, Alignment::bottom_right}) {
    const AttentionOptions options{.causal = true, .alignment = alignment};
    expect_right({{.sizes = {.queries = 2, .keys = 5}, .dtype = usual_dtype(), .options = options}, device()});
    expect_right({{.sizes = {.queries = 5, .keys = 2}, .dtype = usual_dtype(), .options = options}, device()});
  }
}

TEST_P(Attention, EmptySizesGiveZeros) {
  for (const AttentionSizes sizes : {AttentionSizes{.batch = 0}, {.queries = 0}, {.keys = 0}}) {
    expect_right({{.sizes = sizes, .dtype = usual_dtype()}, device()});
  }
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
  expect_right(tensors);
}

TEST_P(Attention, PagesOutOfRangeAreClamped) {
  AttentionTensors tensors({.dtype = usual_dtype(), .fp8_cache = true}, device());
  const Indices pages({INT_MIN, INT_MAX}, device());
  tensors.args.forward.options.sequences.page_table =
      Tensor::contiguous(pages.view().data, DType::int32, {2, 1}, device());
  expect_right(tensors);
}

TEST_P(Attention, EmptyTilesAreNotRead) {
  AttentionTensors tensors({.sizes = {1, 1, 1, 3, 1024}, .dtype = usual_dtype()}, device());
  Values values = tensors.v.values();
  std::fill(values.begin() + std::ssize(values) / 2, values.end(), NAN);
  tensors.v.fill(values);
  tensors.args.forward.options.mask_mod = expr::key() < 100;
  tensors.extra = [](double score, const Pair& pair) { return pair.key < 100 ? score : kHidden; };
  expect_right(tensors);
}

TEST_P(Attention, EachGradientAlone) {
  for (const auto wanted : {&AttentionGradArgs::grad_q, &AttentionGradArgs::grad_k, &AttentionGradArgs::grad_v}) {
    AttentionTensors tensors({.sizes = {1, 2, 1, 140, 150, 64, 64}, .dtype = usual_dtype()}, device());
    const std::optional<Tensor> kept = tensors.args.*wanted;
    tensors.args.grad_q = tensors.args.grad_k = tensors.args.grad_v = std::nullopt;
    tensors.args.*wanted = kept;
    expect_right(tensors);
  }
}

INSTANTIATE_TEST_SUITE_P(Family, Attention, ::testing::Values("cpu", "simt", "mma", "wgmma", "cudnn"), family_name);

TEST(AttentionPlans, HostTensorsGetTheCpuFamily) {
  EXPECT_EQ(explain(AttentionTensors({}, kHost).args, Device::at(kHost), {}).chosen->family, "cpu");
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
    const bool backward = seed % 2 == 0;
    AttentionCase spec = random_case(seed, DType::fp32, backward);
    spec.score_function = ScoreFunction::none;
    spec.mask_function = MaskFunction::none;
    const AttentionTensors tensors(spec, kHost);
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
  refuses(bad_type, "FP8 attention is forward only", [&](auto& args) { args.forward = fp8.args.forward; });
  refuses(bad_value, "paged attention is forward only", [&](auto& args) {
    args.forward.options.sequences.page_table = Tensor::contiguous(pages.view().data, DType::int32, {2, 1});
  });
}

}  // namespace
}  // namespace warpfit::testing
