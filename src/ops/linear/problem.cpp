#include "ops/linear/problem.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "plan/planner.hpp"

namespace warpfit::ops {
namespace {

std::optional<Layout> layout_if_present(const std::optional<Matrix>& matrix) {
  return matrix ? std::optional{layout_of(*matrix)} : std::nullopt;
}

void share_alignment(Layout& first, Layout& second) {
  first.alignment = second.alignment = std::min(first.alignment, second.alignment);
}

void share_alignment(OperandLayout& first, OperandLayout& second) {
  share_alignment(first.values, second.values);
  first.scales_side_by_side = second.scales_side_by_side = first.scales_side_by_side && second.scales_side_by_side;
}

std::int64_t word_of(const Layout& layout) {
  return static_cast<int>(layout.dtype) | static_cast<int>(layout.order) << 3 | layout.alignment << 5;
}

}  // namespace

LinearProblem problem_of(const LinearCall& call) {
  return {.m = row_bucket(call.out.rows),
          // An empty output is never launched, so families need not know of it.
          .n = std::max<std::int64_t>(call.weight.values.rows, call.gated ? 2 : 1),
          .k = call.weight.values.columns,
          .x = layout_of(call.x),
          .weight = layout_of(call.weight),
          .out = layout_of(call.out),
          .bias = layout_if_present(call.bias),
          .residual = layout_if_present(call.residual),
          .activation = call.activation,
          .gated = call.gated,
          .quantize_input = call.quantize_input};
}

std::optional<LinearProblem> common_problem(LinearProblem first, LinearProblem second) {
  second.m = first.m;
  share_alignment(first.x, second.x);
  share_alignment(first.weight, second.weight);
  share_alignment(first.out, second.out);
  if (first.bias && second.bias) share_alignment(*first.bias, *second.bias);
  if (first.residual && second.residual) share_alignment(*first.residual, *second.residual);
  return first == second ? std::optional{first} : std::nullopt;
}

std::size_t hash_of(const LinearProblem& problem) {
  const std::int64_t layouts = word_of(problem.x.values) | word_of(problem.weight.values) << 10 |
                               word_of(problem.out) << 20 | word_of(problem.bias.value_or(Layout{})) << 30 |
                               word_of(problem.residual.value_or(Layout{})) << 40;
  return planning::hash_words({problem.m, problem.n, problem.k, layouts, static_cast<int>(problem.activation)});
}

std::string in_words(const LinearProblem& problem) {
  std::string text = fmt::format("m<={} n={} k={}, x {}, weight {}, out {}", problem.m, problem.n, problem.k,
                                 in_words(problem.x), in_words(problem.weight), in_words(problem.out));
  if (problem.quantize_input) text += ", quantize_input";
  if (problem.bias) text += ", bias " + in_words(*problem.bias);
  if (problem.activation != Activation::none) {
    text += fmt::format(", {}", kActivationNames[static_cast<int>(problem.activation)]);
  }
  if (problem.gated) text += ", gated";
  if (problem.residual) text += ", residual " + in_words(*problem.residual);
  return text;
}

std::vector<std::string> notes_on(const LinearProblem& problem) {
  if (!problem.weight.quantized() || problem.x.quantized()) return {};
  if (problem.quantize_input) return {"quantize_input=true: x is rounded to FP8 in 1x128 blocks"};
  return {fmt::format("quantize_input=false: x stays in {}", name_of(problem.x.values.dtype))};
}

double bytes_of(const LinearProblem& problem) {
  const auto m = static_cast<double>(problem.m);
  const auto n = static_cast<double>(problem.n);
  const auto k = static_cast<double>(problem.k);
  const int per_output = size_of(problem.out.dtype) + (problem.residual ? size_of(problem.residual->dtype) : 0);
  return m * k * size_of(problem.x.values.dtype) + n * k * size_of(problem.weight.values.dtype) +
         m * static_cast<double>(out_columns(problem)) * per_output;
}

double flops_of(const LinearProblem& problem) {
  return 2 * static_cast<double>(problem.m) * static_cast<double>(problem.n) * static_cast<double>(problem.k);
}

}  // namespace warpfit::ops
