#include "plan/cost.hpp"

#include <algorithm>
#include <cmath>

namespace warpfit::planning {
namespace {

// One core with 128-bit vectors, which is what the cpu family uses.
constexpr double kHostBytesPerUs = 5e3;
constexpr double kHostFlopsPerUs = 2e4;

double flops_per_us(const Device& device, Unit unit) {
  const int tensor = device.tensor_flops_per_clock * (unit == Unit::fp8_tensor_cores ? 2 : 1);
  const int per_clock = unit == Unit::fp32_cores || tensor == 0 ? device.fp32_flops_per_clock : tensor;
  return device.clock_ghz * 1e3 * device.sms * per_clock;
}

}  // namespace

double roofline_us(const Device& device, const Work& work) {
  if (device.is_cpu()) return work.bytes / kHostBytesPerUs + work.flops / kHostFlopsPerUs;
  // The floors keep estimates finite for a chip that reports no clock or bandwidth.
  const double moving = work.bytes / std::max(device.bandwidth_gbs * 1e3 * work.bandwidth_share, 1.0);
  const double computing = work.flops / std::max(flops_per_us(device, work.unit) * work.compute_share, 1.0);
  return std::max(moving, computing) + work.launches * kLaunchUs;
}

double wave_fill(const Device& device, double blocks) {
  const double waves = std::max(blocks, 1.0) / std::max(device.sms, 1);
  return waves / std::ceil(waves);
}

}  // namespace warpfit::planning
