#pragma once

#include <cstdint>

#include "jit/kernel.hpp"
#include "kernels/attention/wgmma/config.hpp"
#include "ops/attention/call.hpp"

namespace warpfit::ops::wgmma {

/// For `kernels::HeadTile`, whose boxes have `box_rows`. A batch of 1 serves all `batches`.
[[nodiscard]] kernels::TensorMap rows_map(const HeadGrid& grid, std::int64_t batches, int box_rows);
/// For values that `Recipe::transposes_v` made: boxes of `box_columns` of their columns, and 128 keys.
[[nodiscard]] kernels::TensorMap transposed_values_map(const HeadGrid& grid, std::int64_t batches, int box_columns);
/// For `box_rows` queries' shifts and then their means, of which any number of atoms may exist.
[[nodiscard]] kernels::TensorMap statistics_map(const kernels::BackwardParams& backward, std::int64_t heads,
                                                int box_rows);

struct JobShape {
  kernels::Tiling tiling;
  int parts = 1;
  int sms = 0;
  int threads = 0;
  int shared_bytes = 0;
};

/// Sets the order of the jobs, and launches a block on each SM.
void launch_jobs(const AttentionCall& call, const JobShape& shape, kernels::WgmmaAttentionParams& params,
                 const jit::Kernel& kernel, Stream stream);

}  // namespace warpfit::ops::wgmma
