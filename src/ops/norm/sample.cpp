#include <algorithm>
#include <cmath>

#include "ops/norm/problem.hpp"
#include "ops/sample/call_sample.hpp"
#include "ops/sample/lines.hpp"

namespace warpfit::ops {
namespace {

using namespace norm_slot;
using Fault = std::optional<std::string>;

/// Large enough to show if it is dropped, and to keep a row of equal values well conditioned.
constexpr float kEps = 0.25F;
constexpr float kWeightOffset = 0.5F;
constexpr std::int64_t kCheckedTeams = 8;

double mean_of_products(const Line& first, const Line& second) {
  return std::inner_product(first.begin(), first.end(), second.begin(), 0.0) / static_cast<double>(first.size());
}

class NormSample {
 public:
  NormSample(SampleMemory& memory, const NormProblem& problem, std::int64_t teams)
      : problem_(problem),
        call_{.teams = teams, .eps = kEps, .weight_offset = kWeightOffset, .device = memory.ordinal()} {
    for (int slot = 0; slot < kCount; ++slot) {
      if (!problem.at[slot]) continue;
      const std::int64_t rows = slot == kWeight || slot == kBias ? 1 : (slot >= kWeightTotals ? teams : problem.rows);
      const Placed placed = place(*problem.at[slot], rows, problem.columns);
      call_.at[slot] = slot < kOut ? inputs_[slot]
                                         .emplace(
                                             memory, placed, [this] { return random_.between(-1, 2); })
                                         .matrix()
                                   : outputs_[slot].emplace(memory, placed).matrix();
    }
    checked_ = spread(random_, teams, kCheckedTeams);
  }

  [[nodiscard]] static int turns() { return 1; }
  [[nodiscard]] const NormCall& call(int /*turn*/) const { return call_; }
  void clear_outputs() const {
    for (const auto& output : outputs_) {
      if (output) output->fill_with_nan();
    }
  }

  [[nodiscard]] Fault fault() const {
    for (const std::int64_t team : checked_) {
      if (Fault fault = is_backward(problem_.kind) ? backward_fault(team) : forward_fault(team)) return fault;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] Line input(int slot, std::int64_t row) const {
    return inputs_[slot] ? line_of(*inputs_[slot], row) : Line(problem_.columns);
  }

  [[nodiscard]] Line scaled(Line line) const {
    if (inputs_[kWeight]) {
      std::ranges::transform(line, input(kWeight, 0), line.begin(),
                             [](double value, double weight) { return value * (weight + kWeightOffset); });
    }
    return line;
  }

  static Line added(Line line, const Line& other) {
    std::ranges::transform(line, other, line.begin(), std::plus{});
    return line;
  }

  [[nodiscard]] double mean_if_centered(const Line& line) const {
    return is_centered(problem_.kind) ? mean_of_products(line, Line(line.size(), 1)) : 0;
  }

  /// Returns the deviation.
  double normalize(Line& line) const {
    const double mean = mean_if_centered(line);
    for (double& value : line) value -= mean;
    const double deviation = std::sqrt(mean_of_products(line, line) + kEps);
    for (double& value : line) value /= deviation;
    return deviation;
  }

  [[nodiscard]] Fault compare(std::string_view name, int slot, std::int64_t row, const Line& expected,
                              double terms = 1) const {
    return outputs_[slot] ? line_fault(name, *outputs_[slot], row, expected, 4 * terms) : std::nullopt;
  }

  [[nodiscard]] Fault forward_fault(std::int64_t row) const {
    Line x = added(input(kX, row), input(kResidual, row));
    if (Fault fault = compare("sum", kSum, row, x)) return fault;
    if (outputs_[kSum]) x = line_of(*outputs_[kSum], row);
    normalize(x);
    return compare("out", kOut, row, added(scaled(x), input(kBias, 0)));
  }

  [[nodiscard]] Fault backward_fault(std::int64_t team) const {
    Line weight_totals(problem_.columns);
    Line bias_totals(problem_.columns);
    double rows = 0;
    for (std::int64_t row = team; row < problem_.rows; row += call_.teams, ++rows) {
      Line x = input(kX, row);
      const double deviation = normalize(x);
      const Line grad_out = input(kGradOut, row);
      Line grad_x = scaled(grad_out);
      const double shift = mean_if_centered(grad_x);
      const double stretch = mean_of_products(grad_x, x);
      for (std::size_t column = 0; column < x.size(); ++column) {
        grad_x[column] = (grad_x[column] - shift - (stretch * x[column])) / deviation;
        weight_totals[column] += grad_out[column] * x[column];
        bias_totals[column] += grad_out[column];
      }
      if (Fault fault = compare("grad_x", kOut, row, added(grad_x, input(kGradSum, row)))) return fault;
    }
    if (Fault fault = compare("weight_totals", kWeightTotals, team, weight_totals, rows)) return fault;
    return compare("bias_totals", kBiasTotals, team, bias_totals, rows);
  }

  NormProblem problem_;
  NormCall call_;
  Random random_;
  NormSlots<SampleInput> inputs_;
  NormSlots<SampleOutput> outputs_;
  std::vector<std::int64_t> checked_;
};

}  // namespace

std::unique_ptr<planning::Sample> norm_sample(const NormProblem& problem, planning::SampleSize size, int ordinal,
                                              Stream stream) {
  NormProblem sized = problem;
  std::int64_t teams = teams_with_totals(problem.rows, problem.columns);
  if (size == planning::SampleSize::probe) {
    sized.rows = 13;
    sized.columns = probe_size(problem.columns, std::int64_t{1} << 14);  // No configuration depends on more.
    teams = 5;
  }
  if (!problem.at[kWeightTotals] && !problem.at[kBiasTotals]) teams = sized.rows;
  return std::make_unique<CallSample<NormCall, NormSample>>(ordinal, stream, sized, teams);
}

}  // namespace warpfit::ops
