#pragma once

#include <cstdint>

#include "jit/kernel.hpp"
#include "ops/compiled/stack.hpp"
#include "ops/matrix.hpp"

namespace warpfit::ops {

/// The kernel that rounds a matrix to FP8 in 1x128 blocks with FP32 scales, at memory speed. Only a `stacked`
/// one takes a `Stacking`.
[[nodiscard]] jit::Source round_rows_source(const Layout& x, const Layout& values, std::int64_t columns,
                                            FeatureSet features, bool stacked = false);

/// Columns of `out.values` past those of `x`, within its last block, get zeros.
void launch_round_rows(const jit::Kernel& kernel, const Matrix& x, const ScaledMatrix& out, FeatureSet features,
                       Stream stream, const Stacking& stacking = {});

}  // namespace warpfit::ops
