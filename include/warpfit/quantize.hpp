#pragma once

#include <cstdint>

#include "warpfit/export.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {

enum class Format : std::uint8_t { fp8 };

/// Narrow values and the scales that multiply them.
///
/// For `fp8`, `data` is E4M3 `[.., R, K]` and `scales` is FP32 or E8M0. Its shape tells the block: 128x128, 1x128, one
/// scale a row (`[.., R]` or `[.., R, 1]`), one a matrix (`[.., 1, 1]`), or one for the tensor. Edge blocks may be
/// partial.
struct Quantized {
  Tensor data;
  Tensor scales;
  Format format = Format::fp8;
};

/// Fills `out.data` and `out.scales` from `x`. In FP32, scale = max(amax, 1e-30) / 448, where amax ignores NaN; an E8M0
/// scale is then rounded up. Each value is x * (1 / scale), rounded to nearest even and saturated.
WARPFIT_API void quantize(const Tensor& x, const Quantized& out, Stream stream = nullptr);
WARPFIT_API void dequantize(const Quantized& x, const Tensor& out, Stream stream = nullptr);

}  // namespace warpfit
