#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "grouped/operand.hpp"
#include "ops/linear/problem.hpp"
#include "warpfit/grouped.hpp"

namespace warpfit::testing {

using ops::Grouping;

struct GroupedCase {
  /// `none` is a call of `linear`, with one group and no spare rows. `depth` is the weight's gradient by offsets.
  Grouping grouping = Grouping::offsets;
  std::vector<int> sizes{20, 0, 70, 5};  ///< Each group's rows. By segments, all but the last are rounded up.
  int spare_rows = 3;                    ///< In no group: at the end, or past the largest count.
  std::vector<int> bounds{};             ///< Where they are not what the sizes make. By segments, the unused one's id.
  std::int64_t n = 128;
  std::int64_t k = 256;
  DType dtype = usual_dtype();
  FormatCase x{};
  FormatCase weight{};
  bool quantize_input = false;
  TensorCase out{};
  std::optional<TensorCase> bias{};
  Activation activation = Activation::none;
  bool gated = false;
  bool interleaved = false;
  std::optional<std::int64_t> expected_rows{};
  bool poisoned = true;  ///< Rows in no group hold NaN.
};

std::ostream& operator<<(std::ostream& stream, const GroupedCase& spec);

[[nodiscard]] Bounded rows_from(const Values& values, std::int64_t columns, std::int64_t first, std::int64_t count);
/// After the case's activation and gate.
[[nodiscard]] Bounded finished(const Bounded& sums, const GroupedCase& spec);

struct NamedGroupedCase {
  std::string name;
  GroupedCase spec;
  bool for_every_plan = false;
  bool backward = false;
};

/// Each adds one thing to a plain case.
[[nodiscard]] std::vector<NamedGroupedCase> grouped_cases(DType dtype);

/// A case's tensors, with seeded inputs.
class GroupedTensors {
 public:
  GroupedTensors(GroupedCase wanted, int device);

  [[nodiscard]] GroupedLinearArgs args() const;
  /// What a family is given.
  [[nodiscard]] ops::LinearCall call() const;
  /// Gives the groups other sizes, within the same rows.
  void resize(const std::vector<int>& sizes);

  /// NaN where a result belongs, and a mark everywhere else.
  void reset_out() const;
  /// Products of two FP8 operands may lose `fp8_error` of their terms' size.
  [[nodiscard]] Bounded expected(double fp8_error) const;
  /// Empty, or where the output is wrong.
  [[nodiscard]] std::string faults(const Bounded& expected) const;
  /// Runs `grouped_linear_backward`, and says where the gradients are wrong.
  [[nodiscard]] std::string backward_faults() const;
  [[nodiscard]] Bytes out_bytes() const { return out_.bytes(); }

 private:
  /// Rows of x, counted through all its matrices.
  struct Rows {
    std::int64_t first;
    std::int64_t count;
  };

  [[nodiscard]] static std::vector<Rows> rows_of_groups(const GroupedCase& spec, std::int64_t capacity);
  [[nodiscard]] Sizes with_columns(std::int64_t columns) const;
  [[nodiscard]] Sizes weight_shape() const;
  [[nodiscard]] std::vector<bool> unused_rows() const;
  [[nodiscard]] Bounded weight_gradient() const;

  GroupedCase spec_;
  int device_;
  std::mt19937 random_{1};
  std::int64_t rows_;  ///< Of each matrix of x.
  std::vector<Rows> groups_;
  Memory bounds_;
  FormatOperand x_;
  FormatOperand weight_;
  FormatOperand grad_out_;
  TestTensor out_;
  std::optional<TestTensor> bias_;
};

}  // namespace warpfit::testing
