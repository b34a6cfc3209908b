#pragma once

// The constants of `Activation::clamped_swiglu`, for host and device code.
namespace warpfit::kernels {

inline constexpr float kSwigluLimit = 7.0F;
inline constexpr float kSwigluAlpha = 1.702F;

}  // namespace warpfit::kernels
