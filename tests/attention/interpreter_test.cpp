// The simt family's interpreter compiles for the host too, so it is checked here against the CPU's evaluator.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <vector>

#include "attention/attention_tensors.hpp"
#include "expr/evaluate.hpp"
#include "expr/random_graphs.hpp"
#include "ops/attention/simt/program.hpp"

namespace warpfit::testing {
namespace {

using expr::RandomGraphs;
using ops::simt::Goal;
using Sums = std::array<float, std::size_t{RandomGraphs::kRows} * RandomGraphs::kColumns>;

kernels::FunctionOutputs run(const expr::Function& function, Goal goal, const kernels::FunctionInputs& in, Sums& sums) {
  const ops::simt::Program program(function.structure(), goal);
  if (program.registers() > kernels::kRegisters) throw std::runtime_error("too many registers");
  std::vector<std::int64_t> first_sums;
  for (const expr::Array& array : function.tensors()) first_sums.push_back(array.gradient == nullptr ? -1 : 0);
  std::vector<kernels::Instruction> instructions;
  program.append_to(instructions, function, first_sums);
  return kernels::interpret(instructions.data(), in, [&](std::int64_t index, float slope) { sums.at(index) += slope; });
}

bool is_same(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

kernels::FunctionInputs any_pair(RandomGraphs& graphs) {
  return {static_cast<float>(graphs.uniform(-3, 3)), graphs.between(0, 3), graphs.between(0, 7), graphs.between(0, 40),
          graphs.between(0, 40)};
}

TEST(Interpreter, GivesTheEvaluatorsMasks) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    RandomGraphs graphs(seed);
    expr::Evaluator evaluator(graphs.mask(8));
    const kernels::FunctionInputs in = any_pair(graphs);
    std::array<std::uint8_t, 1> keep{};
    evaluator.mask({in.batch, in.head, in.query, in.key}, keep);
    Sums unused{};
    ASSERT_EQ(run(evaluator.function(), Goal::mask, in, unused).value, keep[0]) << seed;
  }
}

TEST(Interpreter, GivesTheEvaluatorsScoresAndGradients) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    RandomGraphs graphs(seed);
    expr::Evaluator evaluator(graphs.score_mod(10));
    const kernels::FunctionInputs in = any_pair(graphs);
    const expr::Row row{in.batch, in.head, in.query, in.key};
    std::array score{in.score};
    std::array slope{1.0F};
    evaluator.backward(row, score, slope);
    evaluator.modify(row, score);

    Sums sums{};
    ASSERT_PRED2(is_same, kernels::real_in(run(evaluator.function(), Goal::score, in, sums).value), score[0]) << seed;
    ASSERT_PRED2(is_same, run(evaluator.function(), Goal::score_and_slope, in, sums).slope, slope[0]) << seed;
    run(evaluator.function(), Goal::captured_gradients, in, sums);
    for (std::size_t i = 0; i < sums.size(); ++i) ASSERT_PRED2(is_same, sums.at(i), graphs.gradient.at(i)) << seed;
  }
}

TEST(Interpreter, ReusesRegistersAndRefusesAFunctionThatNeedsTooMany) {
  AttentionTensors tensors({.dtype = DType::fp32}, kHost);
  expr::Expr deep = expr::score();
  for (int i = 0; i < 120; ++i) deep = expr::sin(deep);
  tensors.args.forward.options.score_mod = deep;
  EXPECT_EQ(explain(tensors.args.forward, Device::named("t4"), {}).chosen->family, "simt");
  // The derivative needs every one of those values again.
  EXPECT_TRUE(explain(tensors.args, Device::named("t4"), {}).explanation().find("values at once") != std::string::npos);
}

}  // namespace
}  // namespace warpfit::testing
