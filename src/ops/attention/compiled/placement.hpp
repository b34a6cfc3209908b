#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/attention/params.hpp"
#include "ops/arena.hpp"
#include "ops/attention/call.hpp"
#include "ops/attention/compiled/candidate.hpp"

namespace warpfit::ops {

/// The head sizes that a family's kernels see.
[[nodiscard]] std::int64_t padded_size(std::int64_t size, const Recipe& recipe);

/// Whether they can take a tensor as it is, if they want `dtype` and `padded` columns.
[[nodiscard]] bool is_easy(const Layout& layout, std::int64_t columns, DType dtype, std::int64_t padded);

/// With size 1 along the batches or heads if those have stride 0.
[[nodiscard]] HeadGrid without_repeats(HeadGrid grid);

/// Points a forward call's results at FP32 grids for `splits` parts of its keys, and takes away its sinks.
void place_partial_results(Arena& arena, AttentionCall& call, int splits);

/// Where a call's intermediate tensors lie in its workspace.
struct AttentionPlacement {
  /// `workspace` may be null, to learn `bytes`.
  AttentionPlacement(const AttentionCall& call, const AttentionProblem& problem, const Recipe& recipe, int splits,
                     void* workspace);

  AttentionCall easy;  ///< As the family's kernels see it, but with `v` not yet transposed.
  std::optional<HeadGrid> transposed_v;
  kernels::BackwardParams backward{};  ///< Only what lies in the workspace, and not its grids.
  void* sums = nullptr;                ///< Those of the queries' and the mask's gradients, end to end.
  std::size_t sum_bytes = 0;
  void* tile_map = nullptr;         ///< The stages take turns with it.
  kernels::u32* tickets = nullptr;  ///< One for each stage. A backward call's lie among the sums.
  std::size_t bytes = 0;
};

}  // namespace warpfit::ops
