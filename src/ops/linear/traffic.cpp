#include "ops/linear/traffic.hpp"

#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

constexpr double kL2BytesPerSmCycle = 32.3;
constexpr double kExposedL2Share = 0.032;
constexpr double kActivationsShare = 0.77;  // Of x and the output, which L2 partly holds.
constexpr double kBandwidthFactor = 1.04;   // Above 1, because `slowest` adds to it.
constexpr double kRereadShare = 0.265;      // Of a weight that several rows of tiles read.

}  // namespace

double streams_us(double sm_us, const Traffic& traffic, const LinearProblem& p, const Device& device) {
  const auto x = static_cast<double>(p.m * p.k * traffic.x_element_bytes);
  const auto weight = static_cast<double>(p.n * p.k * size_of(p.weight.values.dtype));
  const auto out = static_cast<double>(p.m * out_columns(p) * size_of(p.out.dtype) * (p.residual ? 2 : 1));
  const double l2 = (x * count(p.n, traffic.columns)) + (weight * count(p.m, traffic.rows));
  const double memory = (weight * (p.m > traffic.rows ? 1 + kRereadShare : 1)) + (kActivationsShare * (x + out));
  const double l2_us = to_us(l2 / (kL2BytesPerSmCycle * device.sms), device);
  const double memory_us = memory * traffic.memory_factor / (kBandwidthFactor * device.bandwidth_gbs * 1e3);
  return slowest({sm_us, l2_us, memory_us}, traffic.sharpness) + (kExposedL2Share * l2_us);
}

}  // namespace warpfit::ops
