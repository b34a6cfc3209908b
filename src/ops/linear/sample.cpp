#include "ops/linear/sample.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/built_in/numbers.hpp"
#include "ops/linear/sample_math.hpp"
#include "ops/sample/call_sample.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

using kernels::kE4m3Max;

constexpr int kCheckedGroups = 4;

/// An E4M3 value times 2^-9. Every fourth is the largest, now and then doubled or quadrupled. So the scales of blocks
/// differ but are powers of two, and no tie in rounding can blur the check.
float exact_in_fp8(Random& random) {
  const float code = random.between(-kE4m3Max, kE4m3Max);
  const std::int64_t lot = random.below(512);
  if (lot >= 128) return 0x1p-9F * kernels::from_e4m3(kernels::to_e4m3(code));
  return std::copysign(kE4m3Max, code) * (lot < 2 ? 0x1p-7F : (lot < 6 ? 0x1p-8F : 0x1p-9F));
}

/// Two roundings of the output, and the drift of an FP32 sum. Tensor cores truncate every few terms, and in FP8 keep
/// about 13 bits of a block's sum.
double tolerance_for(const LinearProblem& problem) {
  const DType out = problem.out.dtype;
  const auto k = static_cast<double>(problem.k);
  const bool both_narrow = problem.quantize_input || problem.x.quantized();
  const bool both_fp8 = both_narrow && !problem.weight.microscaled();
  const bool may_truncate = both_narrow || problem.x.values.dtype != DType::fp32;
  const double output = out == DType::bf16 ? 0x1p-7 : (out == DType::fp16 ? 0x1p-10 : 0x1p-20);
  const double before_rotation = problem.rotation ? output / 2 : 0;
  return output + before_rotation + 0x1p-22 * std::sqrt(k) + (may_truncate ? 0x1p-26 * k : 0) + (both_fp8 ? 0x1p-9 : 0);
}

std::optional<SampleInput> addend(SampleMemory& memory, Random& random, const std::optional<Layout>& layout,
                                  std::int64_t rows, std::int64_t columns, std::int64_t groups) {
  if (!layout) return std::nullopt;
  return SampleInput(memory, stacked(place(*layout, rows, columns), groups), [&] { return random.between(-1, 1); });
}

std::optional<SampleInput> angles(SampleMemory& memory, Random& random, const LinearProblem& problem) {
  if (!problem.rotation) return std::nullopt;
  return SampleInput(memory, place(problem.rotation->angles, problem.m, problem.rotation->head_size / 2),
                     [&] { return random.between(-0.7F, 0.7F); });
}

/// The other column of its pair, or itself if it is not rotated.
std::int64_t partner_of(const RotationProblem& rotation, std::int64_t column) {
  if (column >= rotation.columns) return column;
  const std::int64_t half = rotation.head_size / 2;
  return column % rotation.head_size < half ? column + half : column - half;
}

bool by_depth(const LinearProblem& problem) { return problem.grouping == Grouping::depth; }

// These pass on a group's index or the count of groups where the tensor has a matrix for each, and `otherwise`
// elsewhere.
std::int64_t for_x(const LinearProblem& problem, std::int64_t value, std::int64_t otherwise) {
  return problem.grouping == Grouping::counts ? value : otherwise;
}
std::int64_t for_weight(const LinearProblem& problem, std::int64_t value, std::int64_t otherwise) {
  return by_depth(problem) ? otherwise : value;
}
std::int64_t for_out(const LinearProblem& problem, std::int64_t value, std::int64_t otherwise) {
  return by_depth(problem) ? value : for_x(problem, value, otherwise);
}

int turns_for(const SampleMemory& memory, const LinearProblem& problem) {
  const Placed matrix =
      place(problem.weight.values, problem.n, problem.k / values_per_element(problem.weight.values.dtype));
  return memory.copies_that_overflow_l2(matrix.bytes() * std::llround(likely_groups(problem)));
}

int copies_for(const LinearProblem& problem, int turns) {
  const auto matrices = static_cast<double>(for_weight(problem, problem.groups, 1));
  return static_cast<int>(std::ceil(turns * likely_groups(problem) / matrices));
}

/// Past the edge of the largest tile each way, with more blocks of K than a kernel has splits or stages.
LinearProblem probe_of(LinearProblem problem) {
  problem.m = 2 * kScaleBlock + 21;
  problem.n = problem.gated ? 2 * probe_size(problem.n / 2, 2 * kScaleBlock) : probe_size(problem.n, 3 * kScaleBlock);
  if (auto& rotation = problem.rotation) {
    // It ends inside a tile.
    rotation->columns = round_up(kScaleBlock + 1, rotation->head_size);
    problem.n = std::max(problem.n, round_up(rotation->columns, kScaleBlock) + (problem.n % kScaleBlock));
  }
  problem.k = probe_size(problem.k, 9 * kScaleBlock);
  problem.groups = std::min<std::int64_t>(problem.groups, kCheckedGroups);
  return problem;
}

}  // namespace

LinearSample::LinearSample(SampleMemory& memory, const LinearProblem& problem, Effort effort)
    : problem_(problem),
      device_(memory.ordinal()),
      turns_(effort.rotates_weight ? turns_for(memory, problem) : 1),
      weight_copies_(copies_for(problem, turns_)),
      x_(memory, random_, problem.x, problem.m, problem.k, 1, 1,
         problem.quantize_input && !problem.weight.microscaled() ? [this] { return exact_in_fp8(random_); } : Draw{},
         for_x(problem, problem.groups, 1)),
      weight_(memory, random_, problem.weight, problem.n, problem.k,
              3 / std::sqrt(std::max(static_cast<float>(problem.k), 1.0F)), weight_copies_, {},
              for_weight(problem, problem.groups, 1)),
      bias_(addend(memory, random_, problem.bias, 1, problem.n, problem.groups)),
      residual_(addend(memory, random_, problem.residual, problem.m, out_columns(problem), 1)),
      cos_(angles(memory, random_, problem)),
      sin_(angles(memory, random_, problem)),
      out_(memory, stacked(place(problem.out, problem.m, out_columns(problem)), for_out(problem, problem.groups, 1))),
      groups_(memory, random_, problem, turns_, effort.uneven_groups) {
  const auto& spans = groups_.spans();
  const std::vector<std::int64_t> checked = spread(random_, std::ssize(spans), kCheckedGroups);
  for (const std::int64_t index : checked) add_part(spans[index], effort.products / std::ssize(checked));
}

void LinearSample::add_part(const SampleGroups::Span& span, std::int64_t products) {
  Matrix rows = out_.matrix();
  if (!by_depth(problem_)) rows.rows = span.end - span.first;
  Part& part = parts_.emplace_back(Part{span, grid_over(random_, rows)});
  if (!by_depth(problem_)) {
    for (std::int64_t& row : part.grid.rows) row += span.first;
  }
  part.checked_cells = spread(random_, part.grid.cells(), divide_up(products, std::max<std::int64_t>(problem_.k, 1)));
  for (auto first = part.checked_cells.begin(); first != part.checked_cells.end();) {
    const auto last = std::find_if(first, part.checked_cells.end(), [&](std::int64_t cell) {
      return part.grid.row_of(cell) != part.grid.row_of(*first);
    });
    add_expected(part, {first, last});
    first = last;
  }
}

std::vector<double> LinearSample::exact_sums(const Part& part, std::int64_t row,
                                             std::span<const std::int64_t> weight_rows) const {
  const std::int64_t group = part.span.group;
  std::vector<double> sums(weight_rows.size());
  std::array<double, kScaleBlock> x_block{};
  std::array<double, kScaleBlock> weight_block{};
  const std::int64_t end = by_depth(problem_) ? part.span.end : problem_.k;
  for (std::int64_t k = by_depth(problem_) ? part.span.first : 0; k < end; k += kScaleBlock) {
    const std::span x = std::span(x_block).first(std::min<std::int64_t>(kScaleBlock, end - k));
    x_.read(row, k, x, for_x(problem_, group, 0));
    if (problem_.quantize_input) round_to_format(problem_.weight, x);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      weight_.read(weight_rows[i], k, std::span(weight_block).first(x.size()), for_weight(problem_, group, 0));
      sums[i] += std::transform_reduce(x.begin(), x.end(), weight_block.begin(), 0.0);
    }
  }
  for (std::size_t i = 0; bias_ && i < sums.size(); ++i) sums[i] += bias_->at(0, weight_rows[i], group);
  return sums;
}

void LinearSample::add_expected(Part& part, std::span<const std::int64_t> cells) const {
  const std::int64_t row = part.grid.row_of(cells.front());
  std::vector<std::int64_t> weight_rows;
  for (const std::int64_t cell : cells) {
    const std::int64_t first = part.grid.column_of(cell) * (problem_.interleaved ? 2 : 1);
    weight_rows.push_back(first);
    if (problem_.gated) weight_rows.push_back(first + (problem_.interleaved ? 1 : out_columns(problem_)));
    if (problem_.rotation) weight_rows.push_back(partner_of(*problem_.rotation, first));
  }

  std::vector<double> sums = exact_sums(part, row, weight_rows);
  for (std::size_t i = 0; i < sums.size(); i += problem_.gated || problem_.rotation ? 2 : 1) {
    if (problem_.rotation && weight_rows[i] != weight_rows[i + 1]) {
      const std::int64_t pair = weight_rows[i] % (problem_.rotation->head_size / 2);
      const double sine = weight_rows[i] < weight_rows[i + 1] ? -sin_->at(row, pair) : sin_->at(row, pair);
      sums[i] = (sums[i] * cos_->at(row, pair)) + (sums[i + 1] * sine);
    }
    const double value =
        activate(problem_.activation, sums[i]) * (problem_.gated ? gate_factor(problem_.activation, sums[i + 1]) : 1);
    part.expected.push_back(value + (residual_ ? residual_->at(row, weight_rows[i]) : 0));
  }
}

LinearCall LinearSample::call(int turn) const {
  return {.x = x_.matrix(),
          .weight = weight_.matrix(turn % weight_copies_),
          .out = out_.matrix(),
          .bias = bias_ ? std::optional{bias_->matrix()} : std::nullopt,
          .residual = residual_ ? std::optional{residual_->matrix()} : std::nullopt,
          .activation = problem_.activation,
          .gated = problem_.gated,
          .quantize_input = problem_.quantize_input,
          .device = device_,
          .groups = groups_.params(turn),
          .expected_rows = problem_.group_rows,
          .interleaved = problem_.interleaved,
          .rotation = cos_ ? std::optional{RotationCall{cos_->matrix(), sin_->matrix(), problem_.rotation->columns}}
                           : std::nullopt};
}

Accuracy LinearSample::accuracy() const {
  Accuracy accuracy{.tolerance = tolerance_for(problem_), .worst = "out[0, 0]"};
  double largest_value = 1;
  for (const Part& part : parts_) {
    const std::vector<double> actual = out_.read(part.grid, for_out(problem_, part.span.group, 0));
    const auto note = [&](std::int64_t cell, double difference) {
      if (!(difference > accuracy.error)) return;
      accuracy.error = difference;
      accuracy.worst = fmt::format("out[{}, {}]", part.grid.row_of(cell), part.grid.column_of(cell));
      if (problem_.grouping != Grouping::none) accuracy.worst += fmt::format(" of group {}", part.span.group);
    };
    const auto unwritten = std::ranges::find_if(actual, [](double value) { return !std::isfinite(value); });
    if (unwritten != actual.end()) note(unwritten - actual.begin(), std::numeric_limits<double>::infinity());
    for (std::size_t i = 0; i < part.expected.size(); ++i) {
      largest_value = std::max(largest_value, std::abs(part.expected[i]));
      note(part.checked_cells[i], std::abs(actual[part.checked_cells[i]] - part.expected[i]));
    }
    accuracy.checked_outputs += std::ssize(part.expected);
  }
  accuracy.error /= largest_value;
  return accuracy;
}

std::optional<std::string> LinearSample::fault() const {
  return accuracy().fault(fmt::format("{} x {} x {} call", problem_.m, problem_.n, problem_.k));
}

std::unique_ptr<planning::Sample> linear_sample(const LinearProblem& problem, planning::SampleSize size, int ordinal,
                                                Stream stream) {
  constexpr std::int64_t kProducts = std::int64_t{1} << 21;  // A few milliseconds.
  const bool full = size == planning::SampleSize::full;
  return std::make_unique<CallSample<LinearCall, LinearSample>>(
      ordinal, stream, full ? problem : probe_of(problem),
      LinearSample::Effort{.products = kProducts, .rotates_weight = full, .uneven_groups = !full});
}

}  // namespace warpfit::ops
