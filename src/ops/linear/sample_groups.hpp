#pragma once

#include <cstdint>
#include <vector>

#include "ops/linear/problem.hpp"
#include "ops/sample/input.hpp"

namespace warpfit::ops {

/// Made-up bounds of a problem's groups. A dense problem has one group with all its rows.
class SampleGroups {
 public:
  /// Rows, or by `depth` columns, that meet one group's matrix.
  struct Span {
    std::int64_t group;
    std::int64_t first;
    std::int64_t end;
  };

  /// Rows go to the groups at random, as many as the problem expects, and otherwise in each turn. If `uneven`, the
  /// first group is long and the next three are empty or short.
  SampleGroups(SampleMemory& memory, Random& random, const LinearProblem& problem, int turns, bool uneven);

  [[nodiscard]] kernels::GroupParams params(int turn) const;
  /// Those of the first turn that have an output.
  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }

 private:
  kernels::GroupParams params_{};
  std::int64_t length_ = 0;  ///< Of a turn's bounds.
  std::vector<Span> spans_;
};

}  // namespace warpfit::ops
