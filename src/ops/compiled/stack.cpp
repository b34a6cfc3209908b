#include "ops/compiled/stack.hpp"

#include <algorithm>

#include "ops/pointwise.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {

jit::LaunchShape Stacking::grid(std::int64_t rows, std::int64_t pieces_per_row, FeatureSet features) const {
  constexpr int kMostInY = 65535;
  constexpr std::int64_t kFewestForAGroup = 16;  // One group may get every row.
  std::int64_t blocks = divide_up(rows * pieces_per_row, kernels::kPrepareThreads);
  if (groups.kind == kernels::Grouping::counts) {
    const std::int64_t likely = std::min(2 * expected_rows, rows) * pieces_per_row * groups.count;
    const std::int64_t in_all = looping_grid(likely, kernels::kPrepareThreads, device).grid[0];
    blocks = std::min(blocks, std::max(divide_up(in_all, groups.count), kFewestForAGroup));
  }
  return {.grid = {static_cast<unsigned>(std::max<std::int64_t>(blocks, 1)),
                   static_cast<unsigned>(std::min(groups.count, kMostInY)), 1},
          .threads = kernels::kPrepareThreads,
          .dependent = features.has(Feature::dependent_launch)};
}

}  // namespace warpfit::ops
