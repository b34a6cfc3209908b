#pragma once

#include <string_view>

#include "ops/checks.hpp"
#include "ops/matrix.hpp"
#include "warpfit/quantize.hpp"

namespace warpfit::ops {

/// Checked values, and their scales if they have any.
struct ScaledTensor {
  Tensor values;
  /// Of the values' rank, with stride 0 along each axis where the scale is constant. Its shape is not used.
  Tensor scales{};
  Scaling scaling = Scaling::none;
  /// The scales describe the matrix in the last two axes as a whole, so its rows cannot join another matrix's.
  bool by_matrix = false;
  Tensor global_scale{};  ///< Strided like `scales`. Its data is null if there is none.
};

/// A view with the shape that the values stand for: FP4 has twice as many columns as bytes.
[[nodiscard]] inline Tensor unpacked(const Tensor& values) {
  return with_columns(values, columns_of(values) * values_per_element(values.dtype));
}

/// How errors name the parts of a `Quantized`.
struct QuantizedNames {
  std::string_view data;
  std::string_view scales;
  std::string_view global_scale = "global_scale";
};

/// Adds the parts to `checker`, and reads the scaling from their shapes. Where several scalings have the same shape
/// they mean the same, and the one that is constant along more axes is taken.
[[nodiscard]] ScaledTensor check_quantized(Checker& checker, QuantizedNames names, const Quantized& quantized,
                                           Access access);

}  // namespace warpfit::ops
