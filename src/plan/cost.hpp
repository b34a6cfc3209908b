#pragma once

#include <cstdint>

#include "warpfit/device.hpp"

namespace warpfit::planning {

inline constexpr double kLaunchUs = 2;

/// What does the arithmetic.
enum class Unit : std::uint8_t { fp32_cores, tensor_cores, fp8_tensor_cores };

struct Work {
  double bytes = 0;
  double flops = 0;
  Unit unit = Unit::fp32_cores;
  double bandwidth_share = 0.8;  ///< How much of the device's peak the kernel reaches.
  double compute_share = 0.8;
  int launches = 1;
};

/// The longer of moving the bytes and doing the arithmetic, plus the launches.
[[nodiscard]] double roofline_us(const Device& device, const Work& work);

/// The share of the SMs' time that `blocks` equal blocks fill, given that the last wave is partial.
[[nodiscard]] double wave_fill(const Device& device, double blocks);

}  // namespace warpfit::planning
