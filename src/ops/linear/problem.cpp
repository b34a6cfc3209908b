#include "ops/linear/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/tensor.hpp"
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
  first.scale_alignment = second.scale_alignment = std::min(first.scale_alignment, second.scale_alignment);
}

std::optional<RotationProblem> rotation_of(const LinearCall& call) {
  if (!call.rotation) return std::nullopt;
  Layout cos = layout_of(call.rotation->cos);
  Layout sin = layout_of(call.rotation->sin);
  share_alignment(cos, sin);
  const Layout strided{cos.dtype, Order::strided, static_cast<std::uint8_t>(size_of(cos.dtype))};
  return RotationProblem{call.rotation->columns, 2 * call.rotation->cos.columns, cos == sin ? cos : strided};
}

std::int64_t word_of(const Layout& layout) {
  return static_cast<int>(layout.dtype) | static_cast<int>(layout.order) << 4 | layout.alignment << 6;
}

/// Of the rows that a group holds, or by `depth` of K.
double likely_span(const LinearProblem& problem) {
  const std::int64_t most = problem.grouping == Grouping::depth ? problem.k : problem.m;
  const double shared = problem.grouping == Grouping::counts ? 1 : static_cast<double>(problem.groups);
  return std::min(static_cast<double>(problem.group_rows), static_cast<double>(most) / shared);
}

}  // namespace

LinearProblem problem_of(const LinearCall& call) {
  const Grouping grouping = call.groups.kind;
  const bool grouped = grouping != Grouping::none;
  const std::int64_t k = columns_of(call.weight);
  return {.m = row_bucket(call.out.rows),
          // An empty output is never launched, so families need not know of it.
          .n = std::max<std::int64_t>(call.weight.values.rows, call.gated ? 2 : 1),
          .k = grouping == Grouping::depth ? row_bucket(k) : k,
          .x = layout_of(call.x),
          .weight = layout_of(call.weight),
          .out = layout_of(call.out),
          .bias = layout_if_present(call.bias),
          .residual = layout_if_present(call.residual),
          .activation = call.activation,
          .gated = call.gated,
          .quantize_input = call.quantize_input,
          .grouping = grouping,
          .groups = std::max(call.groups.count, 1),
          .group_rows = grouped ? row_bucket(call.expected_rows) : 0,
          .interleaved = call.interleaved,
          .rotation = rotation_of(call)};
}

std::optional<LinearProblem> common_problem(LinearProblem first, LinearProblem second) {
  second.m = first.m;
  second.group_rows = first.group_rows;
  share_alignment(first.x, second.x);
  share_alignment(first.weight, second.weight);
  share_alignment(first.out, second.out);
  if (first.bias && second.bias) share_alignment(*first.bias, *second.bias);
  if (first.residual && second.residual) share_alignment(*first.residual, *second.residual);
  if (first.rotation && second.rotation) share_alignment(first.rotation->angles, second.rotation->angles);
  return first == second ? std::optional{first} : std::nullopt;
}

std::size_t hash_of(const LinearProblem& problem) {
  const std::int64_t layouts = word_of(problem.x.values) | word_of(problem.weight.values) << 11 |
                               word_of(problem.out) << 22 | word_of(problem.bias.value_or(Layout{})) << 33 |
                               word_of(problem.residual.value_or(Layout{})) << 44;
  return planning::hash_words({problem.m, problem.n, problem.k, layouts, static_cast<int>(problem.activation),
                               problem.groups, problem.group_rows});
}

std::string in_words(const LinearProblem& problem) {
  std::string text = fmt::format("m<={} n={} k={}, x {}, weight {}, out {}", problem.m, problem.n, problem.k,
                                 in_words(problem.x), in_words(problem.weight), in_words(problem.out));
  if (problem.grouping != Grouping::none) {
    text += fmt::format(", {} groups by {} of about {} rows", problem.groups,
                        kGroupingNames[static_cast<int>(problem.grouping)], problem.group_rows);
  }
  if (problem.quantize_input) text += ", quantize_input";
  if (problem.bias) text += ", bias " + in_words(*problem.bias);
  if (problem.activation != Activation::none) {
    text += fmt::format(", {}", kActivationNames[static_cast<int>(problem.activation)]);
  }
  if (problem.gated) text += ", gated";
  if (problem.interleaved) text += ", interleaved";
  if (problem.residual) text += ", residual " + in_words(*problem.residual);
  if (problem.rotation) {
    text += fmt::format(", {} columns rotated in heads of {} by {}", problem.rotation->columns,
                        problem.rotation->head_size, in_words(problem.rotation->angles));
  }
  return text;
}

std::vector<std::string> notes_on(const LinearProblem& problem) {
  if (!problem.weight.quantized()) return {};
  std::vector<std::string> notes;
  const std::string_view format = parts_of(problem.weight.format()).name;
  if (problem.quantize_input) {
    notes.push_back(fmt::format("quantize_input=true: x is rounded to {}",
                                problem.weight.microscaled() ? format : "FP8 in 1x128 blocks"));
  } else if (!problem.x.quantized()) {
    notes.push_back(fmt::format("quantize_input=false: x stays in {}", name_of(problem.x.values.dtype)));
  }
  if (problem.weight.microscaled()) {
    const bool may_be_native = problem.x.quantized() || problem.quantize_input;
    notes.push_back(fmt::format("{} is emulated{}: it is decoded in registers and multiplied in a wider type", format,
                                may_be_native ? ", except on cutlass and cublaslt" : ""));
  }
  return notes;
}

double likely_rows(const LinearProblem& problem) {
  const auto groups = static_cast<double>(problem.groups);
  if (!divides_rows(problem.grouping)) return groups * static_cast<double>(problem.m);
  return groups * likely_span(problem);
}

double likely_depth(const LinearProblem& problem) {
  return problem.grouping == Grouping::depth ? likely_span(problem) : static_cast<double>(problem.k);
}

double likely_groups(const LinearProblem& problem) {
  const auto groups = static_cast<double>(problem.groups);
  if (problem.groups == 1 || problem.grouping == Grouping::depth) return 1;
  if (problem.grouping == Grouping::segments)
    return std::min(groups, static_cast<double>(divide_up(problem.m, kernels::kSegmentRows)));
  return std::max(groups * (1 - std::pow(1 - (1 / groups), likely_rows(problem))), 1.0);
}

double likely_row_tiles(const LinearProblem& problem, int height) {
  const auto tiles = [&](std::int64_t rows, std::int64_t step) { return static_cast<double>(divide_up(rows, step)); };
  if (problem.grouping == Grouping::segments) {
    return tiles(problem.m, kernels::kSegmentRows) *
           tiles(std::min<std::int64_t>(problem.m, kernels::kSegmentRows), height);
  }
  const auto groups = static_cast<double>(problem.groups);
  if (!divides_rows(problem.grouping)) return groups * tiles(problem.m, height);
  // A group's size is about normal, with its mean for variance. It has a second tile if it is longer than one, and so
  // on.
  const double mean = likely_span(problem);
  const double spread = std::sqrt(2 * mean);
  const double most = tiles(problem.m, height);
  if (spread > height) return groups * std::min((mean / height) + 0.5, most);
  const double certain = std::max(std::floor(mean / height) - 2, 0.0);
  double further = certain;
  for (int step = 1; step <= 5 && certain + step < most; ++step) {
    further += std::erfc((((certain + step) * height) + 0.5 - mean) / spread) / 2;
  }
  return likely_groups(problem) + (groups * further);
}

std::int64_t most_row_tiles(const LinearCall& call, int height) {
  const std::int64_t rows = call.out.rows;
  switch (call.groups.kind) {
    case Grouping::none:
      return divide_up(rows, height);
    case Grouping::offsets:
      return std::min(rows, (rows + (std::int64_t{call.groups.count} * (height - 1))) / height);
    case Grouping::segments:
      return (rows / kernels::kSegmentRows * divide_up(kernels::kSegmentRows, height)) +
             divide_up(rows % kernels::kSegmentRows, height);
    default:
      return call.groups.count * divide_up(rows, height);
  }
}

double bytes_of(const LinearProblem& problem) {
  const double rows = likely_rows(problem);
  const double x_rows = problem.grouping == Grouping::depth ? static_cast<double>(problem.m) : rows;
  const auto n = static_cast<double>(problem.n);
  const auto k = static_cast<double>(problem.k);
  const int per_output = size_of(problem.out.dtype) + (problem.residual ? size_of(problem.residual->dtype) : 0);
  return (x_rows * k * bytes_per_value(problem.x)) +
         (likely_groups(problem) * n * k * bytes_per_value(problem.weight)) +
         (rows * static_cast<double>(out_columns(problem)) * per_output);
}

double flops_of(const LinearProblem& problem) {
  return 2 * likely_rows(problem) * static_cast<double>(problem.n) * likely_depth(problem);
}

}  // namespace warpfit::ops
