#pragma once

#include <cstdint>
#include <optional>

#include "warpfit/export.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {

enum class Format : std::uint8_t { fp8, mxfp8, mxfp4, nvfp4 };

/// Narrow values and the scales that multiply them.
///
/// For `fp8`, `data` is E4M3 `[.., R, K]` and `scales` is FP32 or E8M0. Its shape tells the block: 128x128, 1x128, one
/// scale a row (`[.., R]` or `[.., R, 1]`), one a matrix (`[.., 1, 1]`), or one for the tensor. Edge blocks may be
/// partial.
///
/// `mxfp8` has E4M3 `data`, and `mxfp4` E2M1 pairs `[.., R, K/2]`; both have an E8M0 scale for each 32 values of a row.
/// `nvfp4` has E2M1 pairs and an E4M3 scale for each 16.
struct Quantized {
  Tensor data;
  Tensor scales;
  Format format = Format::fp8;
  std::optional<Tensor>
      global_scale{};  ///< Of `nvfp4`: FP32, one for the tensor or one for each matrix. It multiplies.
};

/// Fills `out.data` and `out.scales` from `x`. In FP32, scale = max(amax, 1e-30) / 448, where amax ignores NaN; an E8M0
/// scale is then rounded up. Each value is x * (1 / scale), rounded to nearest even and saturated.
///
/// FP4 has 6 in place of 448. The MX formats round their scales up too, so nothing saturates; OCP's recipe rounds down.
/// For `nvfp4`, a `global_scale` that is given receives max(finite amax, 1e-30) / 2688, and each block's scale, divided
/// by it, is rounded to nearest even. In these three formats, a block that holds NaN or infinity gets a scale of NaN.
WARPFIT_API void quantize(const Tensor& x, const Quantized& out, Stream stream = nullptr);
WARPFIT_API void dequantize(const Quantized& x, const Tensor& out, Stream stream = nullptr);

}  // namespace warpfit
