#pragma once

#include "kernels/built_in/quad.hpp"

namespace warpfit::kernels {

inline constexpr int kSlabWarps = 8;
inline constexpr int kSlabVector = 8;
inline constexpr int kSlabColumns = kWarp * kSlabVector;

/// Training's pointwise steps on fp16 or bf16 matrices of one type, whose rows are whole, aligned vectors. Block (x, y)
/// takes `kSlabColumns` of the `slab_rows` rows of slab y. A gate's second sums lie `columns` after its first.
struct SlabParams {
  View sums;
  View operand;  ///< The residual, if there is one; or the output's gradient.
  View result;   ///< The output, or the sums' gradients.
  View totals;   ///< FP32, with a row for each slab: its share of the bias's gradient. May be absent.
  i64 rows;
  u32 columns;  ///< Of the output.
  int slab_rows;
  Type type;
  Activation activation;
  bool gated;
};

}  // namespace warpfit::kernels
