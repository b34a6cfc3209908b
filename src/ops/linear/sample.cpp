#include "ops/linear/sample.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "kernels/built_in/numbers.hpp"
#include "ops/sample/call_sample.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

using kernels::kE4m3Max;

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::gelu:
      return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case Activation::gelu_tanh:
      return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::relu:
      return std::max(x, 0.0);
    default:
      return x;
  }
}

/// An E4M3 value times 2^-9. Every fourth is the largest, now and then doubled or quadrupled. So the scales of blocks
/// differ but are powers of two, and no tie in rounding can blur the check.
float exact_in_fp8(Random& random) {
  const float code = random.between(-kE4m3Max, kE4m3Max);
  const std::int64_t lot = random.below(512);
  if (lot >= 128) return 0x1p-9F * kernels::from_e4m3(kernels::to_e4m3(code));
  return std::copysign(kE4m3Max, code) * (lot < 2 ? 0x1p-7F : (lot < 6 ? 0x1p-8F : 0x1p-9F));
}

/// Matters only in a last block that is too short to hold the largest value.
void round_to_fp8(std::span<double> block) {
  float amax = kernels::kSmallestAmax;
  for (const double value : block) amax = std::max(amax, std::abs(static_cast<float>(value)));
  const float scale = amax / kE4m3Max;
  const float inverse = 1 / scale;
  for (double& value : block) {
    value = double{scale} * kernels::from_e4m3(kernels::to_e4m3(static_cast<float>(value) * inverse));
  }
}

/// Two roundings of the output, and the drift of an FP32 sum. Tensor cores truncate every few terms, and in FP8 keep
/// about 13 bits of a block's sum.
double tolerance_for(const LinearProblem& problem) {
  const DType out = problem.out.dtype;
  const auto k = static_cast<double>(problem.k);
  const bool both_fp8 = problem.quantize_input || problem.x.quantized();
  const bool may_truncate = both_fp8 || problem.x.values.dtype != DType::fp32;
  const double output = out == DType::bf16 ? 0x1p-7 : (out == DType::fp16 ? 0x1p-10 : 0x1p-20);
  return output + 0x1p-22 * std::sqrt(k) + (may_truncate ? 0x1p-26 * k : 0) + (both_fp8 ? 0x1p-9 : 0);
}

std::optional<SampleInput> addend(SampleMemory& memory, Random& random, const std::optional<Layout>& layout,
                                  std::int64_t rows, std::int64_t columns) {
  if (!layout) return std::nullopt;
  return SampleInput(memory, place(*layout, rows, columns), [&] { return random.between(-1, 1); });
}

/// Past the edge of the largest tile each way, with more blocks of K than a kernel has splits or stages.
LinearProblem probe_of(LinearProblem problem) {
  problem.m = 2 * kScaleBlock + 21;
  problem.n = problem.gated ? 2 * probe_size(problem.n / 2, 2 * kScaleBlock) : probe_size(problem.n, 3 * kScaleBlock);
  problem.k = probe_size(problem.k, 9 * kScaleBlock);
  return problem;
}

}  // namespace

LinearSample::LinearSample(SampleMemory& memory, const LinearProblem& problem, Effort effort)
    : problem_(problem),
      device_(memory.ordinal()),
      turns_(effort.rotates_weight
                 ? memory.copies_that_overflow_l2(place(problem.weight.values, problem.n, problem.k).bytes())
                 : 1),
      x_(memory, random_, problem.x, problem.m, problem.k, 1, 1,
         problem.quantize_input ? [this] { return exact_in_fp8(random_); } : Draw{}),
      weight_(memory, random_, problem.weight, problem.n, problem.k,
              3 / std::sqrt(std::max(static_cast<float>(problem.k), 1.0F)), turns_),
      bias_(addend(memory, random_, problem.bias, 1, problem.n)),
      residual_(addend(memory, random_, problem.residual, problem.m, out_columns(problem))),
      out_(memory, place(problem.out, problem.m, out_columns(problem))),
      grid_(grid_over(random_, out_.matrix())),
      checked_cells_(spread(random_, grid_.cells(), divide_up(effort.products, std::max<std::int64_t>(problem.k, 1)))) {
  for (auto first = checked_cells_.begin(); first != checked_cells_.end();) {
    const auto last = std::find_if(first, checked_cells_.end(),
                                   [&](std::int64_t cell) { return grid_.row_of(cell) != grid_.row_of(*first); });
    add_expected({first, last});
    first = last;
  }
}

void LinearSample::add_expected(std::span<const std::int64_t> cells) {
  const std::int64_t row = grid_.row_of(cells.front());
  std::vector<std::int64_t> weight_rows;
  for (const std::int64_t cell : cells) {
    weight_rows.push_back(grid_.column_of(cell));
    if (problem_.gated) weight_rows.push_back(out_columns(problem_) + grid_.column_of(cell));
  }

  std::vector<double> sums(weight_rows.size());
  std::array<double, kScaleBlock> x_block{};
  std::array<double, kScaleBlock> weight_block{};
  for (std::int64_t k = 0; k < problem_.k; k += kScaleBlock) {
    const std::span x = std::span(x_block).first(std::min<std::int64_t>(kScaleBlock, problem_.k - k));
    x_.read(row, k, x);
    if (problem_.quantize_input) round_to_fp8(x);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      weight_.read(weight_rows[i], k, std::span(weight_block).first(x.size()));
      sums[i] += std::transform_reduce(x.begin(), x.end(), weight_block.begin(), 0.0);
    }
  }

  for (std::size_t i = 0; bias_ && i < sums.size(); ++i) sums[i] += bias_->at(0, weight_rows[i]);
  for (std::size_t i = 0; i < sums.size(); i += problem_.gated ? 2 : 1) {
    const double value = activate(problem_.activation, sums[i]) * (problem_.gated ? sums[i + 1] : 1);
    expected_.push_back(value + (residual_ ? residual_->at(row, weight_rows[i]) : 0));
  }
}

LinearCall LinearSample::call(int turn) const {
  return {.x = x_.matrix(),
          .weight = weight_.matrix(turn),
          .out = out_.matrix(),
          .bias = bias_ ? std::optional{bias_->matrix()} : std::nullopt,
          .residual = residual_ ? std::optional{residual_->matrix()} : std::nullopt,
          .activation = problem_.activation,
          .gated = problem_.gated,
          .quantize_input = problem_.quantize_input,
          .device = device_};
}

Accuracy LinearSample::accuracy() const {
  const std::vector<double> actual = out_.read(grid_);
  double largest_value = 1;
  double largest_difference = 0;
  std::int64_t worst = 0;
  for (std::size_t i = 0; i < expected_.size(); ++i) {
    largest_value = std::max(largest_value, std::abs(expected_[i]));
    if (const double difference = std::abs(actual[checked_cells_[i]] - expected_[i]); difference > largest_difference) {
      largest_difference = difference;
      worst = checked_cells_[i];
    }
  }
  const auto unwritten = std::ranges::find_if(actual, [](double value) { return !std::isfinite(value); });
  if (unwritten != actual.end()) {
    largest_difference = std::numeric_limits<double>::infinity();
    worst = unwritten - actual.begin();
  }
  return {.error = largest_difference / largest_value,
          .tolerance = tolerance_for(problem_),
          .checked_outputs = std::ssize(expected_),
          .worst = fmt::format("out[{}, {}]", grid_.row_of(worst), grid_.column_of(worst))};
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
      LinearSample::Effort{.products = kProducts, .rotates_weight = full});
}

}  // namespace warpfit::ops
