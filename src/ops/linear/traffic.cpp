#include "ops/linear/traffic.hpp"

#include <algorithm>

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
  const double rows = likely_rows(p);
  const double row_tiles = likely_row_tiles(p, traffic.rows);
  const double x = rows * likely_depth(p) * traffic.x_element_bytes;
  const double weight = static_cast<double>(p.n) * likely_depth(p) * bytes_per_value(p.weight);
  const double weights = p.grouping == Grouping::depth ? static_cast<double>(p.groups) : likely_groups(p);
  const double out = rows * static_cast<double>(out_columns(p)) * size_of(p.out.dtype) * (p.residual ? 2 : 1);
  const double l2 = (x * count(p.n, traffic.columns)) + (weight * row_tiles);
  const double reread = std::clamp(row_tiles - weights, 0.0, weights);
  const double memory = (weight * (weights + (kRereadShare * reread))) + (kActivationsShare * (x + out));
  const double l2_us = to_us(l2 / (kL2BytesPerSmCycle * device.sms), device);
  const double memory_us = memory * traffic.memory_factor / (kBandwidthFactor * device.bandwidth_gbs * 1e3);
  return slowest({sm_us, l2_us, memory_us}, traffic.sharpness) + (kExposedL2Share * l2_us);
}

}  // namespace warpfit::ops
