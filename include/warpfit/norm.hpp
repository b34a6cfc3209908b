#pragma once

#include <optional>

#include "warpfit/export.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {

/// out = normalised(x + residual) * (weight + weight_offset) + bias over the last axis, in FP32 and rounded once.
///
/// Each tensor is fp16, bf16 or fp32 on its own, with any strides that are not negative. `out` and `sum` may each be
/// `x` or `residual` itself.
struct NormArgs {
  Tensor x;                        ///< `[.., N]`
  Tensor out;                      ///< Shaped as `x`.
  std::optional<Tensor> weight{};  ///< `[N]`. Without it nothing scales, whatever `weight_offset` is.
  std::optional<Tensor> bias{};    ///< `[N]`
  std::optional<float> eps{};      ///< Empty is 1e-6 for `rms_norm` and 1e-5 for `layer_norm`.
  float weight_offset = 0;
  std::optional<Tensor> residual{};  ///< Shaped as `x`.
  std::optional<Tensor> sum{};       ///< Goes with `residual`, and receives x + residual. Its rounded values are used.
};

/// The additions' order depends on shapes and layouts alone, so a call repeats bit for bit.
struct NormGradArgs {
  Tensor grad_out;
  Tensor x;  ///< What was normalised: `sum`, if there was a residual.
  std::optional<Tensor> weight{};
  std::optional<float> eps{};
  float weight_offset = 0;
  std::optional<Tensor> grad_sum{};  ///< Added to `grad_x`, which is the residual's gradient too.
  /// Each is computed only if its tensor is given.
  std::optional<Tensor> grad_x{};
  std::optional<Tensor> grad_weight{};
  std::optional<Tensor> grad_bias{};
};

/// Divides by sqrt(mean of squares + eps).
WARPFIT_API void rms_norm(const NormArgs& args, Stream stream = nullptr);
WARPFIT_API void rms_norm_backward(const NormGradArgs& args, Stream stream = nullptr);

/// Subtracts the mean first.
WARPFIT_API void layer_norm(const NormArgs& args, Stream stream = nullptr);
WARPFIT_API void layer_norm_backward(const NormGradArgs& args, Stream stream = nullptr);

}  // namespace warpfit
