#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/matrix.hpp"
#include "warpfit/linear.hpp"

namespace warpfit::ops {

/// In the enumeration's order.
inline constexpr std::array<std::string_view, 6> kActivationNames{"none", "gelu", "gelu_tanh",
                                                                  "silu", "relu", "clamped_swiglu"};

using kernels::Grouping;
inline constexpr std::array<std::string_view, 5> kGroupingNames{"none", "offsets", "counts", "segments", "depth"};
[[nodiscard]] constexpr bool divides_rows(Grouping grouping) {
  return grouping != Grouping::none && grouping != Grouping::depth;
}

/// The first `columns` of the output are rotated in heads.
struct RotationCall {
  Matrix cos;  ///< [M, D/2]
  Matrix sin;
  std::int64_t columns = 0;  ///< Whole heads, and at least one.
};

struct RotationProblem {
  std::int64_t columns = 0;
  std::int64_t head_size = 0;
  Layout angles;  ///< What both matrices have.
  bool operator==(const RotationProblem&) const = default;
};

/// Validated arguments, with leading axes folded into rows. Every size is below 2^31.
struct LinearCall {
  ScaledMatrix x;                  ///< [M, K]; quantised only if the weight is.
  ScaledMatrix weight;             ///< [N, K]; of x's dtype unless quantised.
  Matrix out;                      ///< [M, N], or [M, N/2] when gated.
  std::optional<Matrix> bias;      ///< [1, N]
  std::optional<Matrix> residual;  ///< Shaped as `out`; may be the same memory.
  Activation activation = Activation::none;
  bool gated = false;
  bool quantize_input = false;  ///< Round plain `x` to the weight's format, FP8 in 1x128 blocks, before the product.
  int device = kHost;
  /// The matrices above are then the first group's. There is no residual. Rows of `out` that belong to no group are
  /// left as they are, and those of x may hold anything. By `depth`, an empty group's `out` is zeros.
  kernels::GroupParams groups{};
  std::int64_t expected_rows = 0;  ///< Of a group, on average. It only guides the planner.
  bool interleaved = false;        ///< The gate's rows are the weight's and the bias's even ones, not the first half.
  /// What `groups` was made from, if that was written before the previous kernel began. A kernel may read either.
  kernels::UnsortedGroups unsorted{};
  std::optional<RotationCall> rotation{};  ///< Only with no activation, gate, residual or groups.
};

/// All of a call that planning may depend on: the key of the plan cache.
struct LinearProblem {
  std::int64_t m = 0;  ///< Rounded up to a bucket; for estimates only.
  std::int64_t n = 0;  ///< The weight's rows, exactly.
  std::int64_t k = 0;  ///< Exact, in values.
  OperandLayout x;
  OperandLayout weight;
  Layout out;
  std::optional<Layout> bias;
  std::optional<Layout> residual;
  Activation activation = Activation::none;
  bool gated = false;
  bool quantize_input = false;
  Grouping grouping = Grouping::none;
  std::int64_t groups = 1;  ///< Exact. `m` is then x's rows: of each matrix by `counts`, and of all otherwise.
  /// `expected_rows`, rounded up to a bucket. By `depth` these count K, and `k` is a bucket.
  std::int64_t group_rows = 0;
  bool interleaved = false;
  std::optional<RotationProblem> rotation{};
  bool operator==(const LinearProblem&) const = default;
};

[[nodiscard]] LinearProblem problem_of(const LinearCall& call);

/// What the two have in common: it has `first`'s row count, and the weaker of each alignment. Empty if they differ in
/// anything else.
[[nodiscard]] std::optional<LinearProblem> common_problem(LinearProblem first, LinearProblem second);

[[nodiscard]] std::size_t hash_of(const LinearProblem& problem);
[[nodiscard]] std::string in_words(const LinearProblem& problem);
[[nodiscard]] std::vector<std::string> notes_on(const LinearProblem& problem);

/// For estimates, with rows spread over the groups at random: the rows of all groups together, the matrices of the
/// weight that are read, and the tiles of `height` rows that cover the groups. They serve dense problems too. By
/// `depth`, every group has all `m` rows, and one weight is read.
[[nodiscard]] double likely_rows(const LinearProblem& problem);
[[nodiscard]] double likely_depth(const LinearProblem& problem);  ///< K, or by `depth` a group's part of it.
[[nodiscard]] double likely_groups(const LinearProblem& problem);
[[nodiscard]] double likely_row_tiles(const LinearProblem& problem, int height);

/// For a grid: the most tiles of `height` rows that the groups can have, whatever their counts or ascending offsets.
[[nodiscard]] std::int64_t most_row_tiles(const LinearCall& call, int height);

/// The least memory traffic and arithmetic that the problem needs.
[[nodiscard]] double bytes_of(const LinearProblem& problem);
[[nodiscard]] double flops_of(const LinearProblem& problem);

[[nodiscard]] inline std::int64_t out_columns(const LinearProblem& problem) {
  return problem.gated ? problem.n / 2 : problem.n;
}

}  // namespace warpfit::ops
