#pragma once

#include <cstdint>

#include "jit/kernel.hpp"
#include "ops/compiled/stack.hpp"
#include "ops/matrix.hpp"

// Kernels that write plain, row-major rows, which must be 16-byte aligned and hold a multiple of 8 elements. Columns
// past those of their source get zeros.
namespace warpfit::ops {

/// Decodes a matrix of `columns` values that has 1x32, 1x16 or 1x128 scales, or coarser ones.
[[nodiscard]] jit::Source decode_rows_source(const OperandLayout& from, DType to, std::int64_t columns,
                                             FeatureSet features);
void launch_decode_rows(const jit::Kernel& kernel, const ScaledMatrix& from, const Matrix& to, FeatureSet features,
                        Stream stream, const Stacking& stacking = {});

/// Rounds plain rows to a microscaled `format` and decodes them again.
[[nodiscard]] jit::Source round_through_source(DType from, const OperandLayout& format, DType to, FeatureSet features);
void launch_round_through(const jit::Kernel& kernel, const Matrix& from, const OperandLayout& format, const Matrix& to,
                          FeatureSet features, Stream stream, const Stacking& stacking);

/// Puts 16-bit rows of whole, aligned vectors in the order in which wgmma meets FP4. `to` holds a multiple of 32.
[[nodiscard]] jit::Source order_rows_source();
void launch_order_rows(const jit::Kernel& kernel, const Matrix& from, const Matrix& to, FeatureSet features,
                       Stream stream, const Stacking& stacking);

}  // namespace warpfit::ops
