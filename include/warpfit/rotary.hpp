#pragma once

#include <optional>

#include "warpfit/export.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {

/// Turns each pair (a, b) among the first R values of a head into (a cos - b sin, b cos + a sin), in FP32 and rounded
/// once. The head's other values are copied. Any strides that are not negative will do.
struct RotaryArgs {
  Tensor x;    ///< `[.., heads, D]`; fp16, bf16 or fp32.
  Tensor out;  ///< With the shape and dtype of `x`, and may be `x` itself.
  /// `[.., R/2]` with R <= D, which broadcast over the axes before the heads; with `positions`, tables `[P, R/2]`.
  /// They have one shape and one dtype, which need not be that of `x`.
  Tensor cos;
  Tensor sin;
  std::optional<Tensor> positions{};  ///< int32 or int64, broadcast likewise. Each is clamped to a row of the tables.
  bool interleaved = false;           ///< Pairs are neighbours, and not R/2 apart.
  bool inverse = false;               ///< Negates `sin`, which makes the call its own backward pass.
  /// A second tensor for the same launch. It may differ from `x` in its number of heads and its strides.
  std::optional<Tensor> k{};
  std::optional<Tensor> k_out{};
};

WARPFIT_API void rotary(const RotaryArgs& args, Stream stream = nullptr);

}  // namespace warpfit
