#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/linear/problem.hpp"
#include "ops/linear/sample_groups.hpp"
#include "ops/sample/accuracy.hpp"
#include "ops/sample/input.hpp"
#include "ops/sample/output.hpp"
#include "plan/sample.hpp"

namespace warpfit::ops {

/// Seeded tensors with exactly a problem's sizes, types and layouts. Inputs are sized so that outputs are about 1.
class LinearSample {
 public:
  struct Effort {
    std::int64_t products = 0;    ///< That the reference may take. Outputs beyond those need only have been written.
    bool rotates_weight = false;  ///< Through more copies than L2 holds, as a model's layers would.
    bool uneven_groups = false;
  };

  LinearSample(SampleMemory& memory, const LinearProblem& problem, Effort effort);

  [[nodiscard]] int turns() const { return turns_; }
  [[nodiscard]] LinearCall call(int turn) const;
  void clear_outputs() const { out_.fill_with_nan(); }
  /// These judge the output of `call(0)`.
  [[nodiscard]] Accuracy accuracy() const;
  [[nodiscard]] std::optional<std::string> fault() const;

 private:
  /// What is checked of one group's output.
  struct Part {
    SampleGroups::Span span;
    Grid grid;
    std::vector<std::int64_t> checked_cells{};
    std::vector<double> expected{};
  };

  void add_part(const SampleGroups::Span& span, std::int64_t products);
  /// With the bias.
  [[nodiscard]] std::vector<double> exact_sums(const Part& part, std::int64_t row,
                                               std::span<const std::int64_t> weight_rows) const;
  /// Of some cells of one row.
  void add_expected(Part& part, std::span<const std::int64_t> cells) const;

  LinearProblem problem_;
  int device_;
  int turns_;
  int weight_copies_;  ///< Fewer than the turns where each turn reads other groups.
  Random random_;
  SampleOperand x_;
  SampleOperand weight_;
  std::optional<SampleInput> bias_;
  std::optional<SampleInput> residual_;
  std::optional<SampleInput> cos_;
  std::optional<SampleInput> sin_;
  SampleOutput out_;
  SampleGroups groups_;
  std::vector<Part> parts_;
};

[[nodiscard]] std::unique_ptr<planning::Sample> linear_sample(const LinearProblem& problem, planning::SampleSize size,
                                                              int ordinal, Stream stream);

}  // namespace warpfit::ops
