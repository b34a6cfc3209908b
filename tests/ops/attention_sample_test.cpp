#include "ops/attention/sample/sample.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "ops/altered.hpp"
#include "ops/attention/describe.hpp"
#include "ops/attention/families.hpp"
#include "warpfit/warpfit.hpp"

namespace warpfit::ops {
namespace {

using planning::SampleSize;
using ::testing::HasSubstr;
using ::testing::Optional;
using Change = std::function<void(AttentionCall&)>;

std::optional<std::string> fault_after(const AttentionProblem& problem, const Change& change,
                                       SampleSize size = SampleSize::probe) {
  return attention_sample(problem, size, kHost, nullptr)
      ->fault_of(Altered<AttentionCall>(cpu_attention(), problem, change), {});
}

AttentionProblem plain(bool backward, DType dtype = DType::bf16) {
  return problem_of(AttentionShape{
      .heads = 2, .kv_heads = 1, .seq = 64, .head_dim = 16, .dtype = dtype, .causal = true, .backward = backward});
}

expr::Captured captured(expr::Element element, std::initializer_list<std::int64_t> shape) {
  static const std::array<double, 4> values{};
  return expr::Captured(expr::Array::contiguous(values.data(), element, shape));
}

/// Seeded problems, with every layout and option.
class Problems {
 public:
  AttentionProblem next() {
    const DType dtype = pick({DType::bf16, DType::fp16, DType::fp32});
    AttentionProblem p{.batch = pick<int>({2, 4}),
                       .q_length = pick<int>({2, 8, 64}),
                       .kv_length = pick<int>({8, 192}),
                       .window = pick<int>({0, 0, 8}),
                       .kv_heads = pick<int>({1, 3}),
                       .head_size = pick<int>({2, 16, 25}),
                       .value_size = pick<int>({3, 16}),
                       .q = layout(dtype),
                       .k = layout(dtype),
                       .v = layout(dtype),
                       .out = layout(dtype)};
    p.heads = p.kv_heads * pick({1, 2});
    for (bool* flag : {&p.causal, &p.packed, &p.kv_lengths, &p.softcap, &p.alibi, &p.sinks, &p.dropout}) *flag = coin();
    if (!p.packed) p.mask = pick({MaskKind::none, MaskKind::boolean, MaskKind::additive});
    if (p.mask == MaskKind::additive) p.mask_dtype = dtype;
    p.blocks = !p.packed && coin();
    if (coin()) {
      p.gradients = {
          layout(dtype), layout(dtype), layout(dtype), layout(dtype), coin(), p.sinks, p.mask == MaskKind::additive};
      p.gradients->shared_keys = coin();
    } else {
      p.max_scores = coin();
      p.page_size = pick({0, 0, 16});
      if (coin()) p.k.dtype = p.v.dtype = DType::e4m3;
    }
    return p;
  }

 private:
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random_.below(std::ssize(values))];
  }
  bool coin() { return pick({false, true}); }
  Layout layout(DType dtype) {
    const Order order = pick({Order::row_major, Order::row_major, Order::column_major});
    return {dtype, order, static_cast<std::uint8_t>(pick({4, 8, 16, 16}))};
  }

  Random random_;
};

TEST(AttentionSample, HasItsProblemsLayoutsAndOptionsAndPassesRightCode) {
  Problems problems;
  for (int i = 0; i < 60; ++i) {
    const AttentionProblem problem = problems.next();
    SCOPED_TRACE(in_words(problem));
    const Change compare = [&](const AttentionCall& call) {
      AttentionProblem made = problem_of(call);
      made.window = made.window > 0 ? problem.window : 0;
      made.mask_bits = problem.mask_bits;  // A kernel runs any call with or without them.
      EXPECT_TRUE(made == problem) << in_words(made);
    };
    EXPECT_EQ(fault_after(problem, compare, SampleSize::full), std::nullopt);
    if (i >= 10) continue;
    EXPECT_EQ(fault_after(problem, {}), std::nullopt);
  }
}

TEST(AttentionSample, FindsSmallMistakesInEitherDirection) {
  const std::vector<Change> mistakes{
      [](AttentionCall& call) { call.right = 16; },
      [](AttentionCall& call) { call.alignment = Alignment::top_left; },
      [](AttentionCall& call) { call.scale *= 1.25; },
      [](AttentionCall& call) { call.v.strides[0] = 0; },
      [](AttentionCall& call) { --call.sequences; },
      [](AttentionCall& call) { call.dropout = 0.1F; },
  };
  for (const AttentionProblem& problem : {plain(false), plain(true), plain(false, DType::e4m3)}) {
    for (const Change& mistake : mistakes) {
      EXPECT_THAT(fault_after(problem, mistake), Optional(HasSubstr("on a made-up call")))
          << in_words(problem) << ", mistake " << &mistake - mistakes.data();
    }
  }
  EXPECT_THAT(fault_after(plain(false), [](AttentionCall& call) { call.lse.reset(); }), Optional(HasSubstr("lse[")));
  EXPECT_THAT(fault_after(plain(true), [](AttentionCall& call) { call.gradients->k.reset(); }),
              Optional(HasSubstr("grad_k[0, 0, ")));
}

TEST(AttentionSample, GivesFunctionsValuesThatMatter) {
  using namespace expr;
  const Captured document = captured(Element::int64, {4});
  const Captured bias = captured(Element::bf16, {2, 2});
  for (const bool backward : {false, true}) {
    AttentionProblem problem = plain(backward, DType::fp16);
    problem.mask_mod = Function(document(query()) == document(key())).structure();
    problem.score_mod = Function(score() + bias(head(), key() % 50) * scalar(2.0)).structure();
    if (backward) problem.gradients->captured = true;
    EXPECT_EQ(fault_after(problem, {}), std::nullopt);
    EXPECT_NE(fault_after(problem, [](AttentionCall& call) { call.mask_mod = nullptr; }), std::nullopt);
    EXPECT_NE(fault_after(problem, [](AttentionCall& call) { call.score_mod = nullptr; }), std::nullopt);
  }
}

TEST(AttentionSample, BlamesNoKernelForWhatAFunctionDoesWithMadeUpValues) {
  using namespace expr;
  for (const Expr& wild : {score() + log(30 - query()), score() + sqrt(query() % 200 - 1), score() / (key() - 300),
                           score() * exp(key()), score() + 1e30, floor(score()) * 100, score() + query() * key()}) {
    for (const bool backward : {false, true}) {
      AttentionProblem problem = plain(backward);
      problem.score_mod = Function(wild).structure();
      EXPECT_EQ(fault_after(problem, {}), std::nullopt);
    }
  }
}

}  // namespace
}  // namespace warpfit::ops
