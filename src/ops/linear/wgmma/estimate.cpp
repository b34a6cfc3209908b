#include "ops/linear/wgmma/estimate.hpp"

#include <algorithm>
#include <cmath>

namespace warpfit::ops::wgmma {

int resident_clusters(const Device& device, int cluster, int blocks_per_sm) {
  // The driver's answers on a chip of 132 SMs, for clusters of 1 to 8 with one block an SM and with two.
  constexpr int kMeasuredSms = 132;
  constexpr int kClusters[2][kernels::kMaxSplits] = {{132, 66, 39, 30, 22, 17, 15, 15},
                                                     {264, 132, 79, 62, 47, 39, 32, 30}};
  return std::max(1, kClusters[blocks_per_sm - 1][cluster - 1] * device.sms / kMeasuredSms);
}

double estimate_us(const kernels::PersistentConfig& c, const LinearProblem& p, const Device& device) {
  const double tiles = std::ceil(1.0 * p.m / (c.height() * c.cluster_rows)) *
                       std::ceil(1.0 * p.n / (c.width * c.cluster_columns)) * c.cluster();
  const double waves = std::ceil(tiles / device.sms);
  const double block = std::max(c.height() * c.width / 32.0,
                                128.0 * (1.0 * c.height() / c.cluster_columns + 1.0 * c.width / c.cluster_rows) / 36);
  const double memory = 1.0 * (p.m + p.n) * p.k * kernels::bytes_of(c.input) / 2.8e6 * std::max(1.0, 64 / tiles);
  return 2.5 + std::max(memory, waves * (std::ceil(1.0 * p.k / c.depth()) * block + 500) / 1600);
}

double estimate_us(const kernels::SplitConfig& c, int splits, const LinearProblem& p, const Device& device) {
  const double tiles = std::ceil(1.0 * p.m / c.tokens) * std::ceil(1.0 * p.n / c.width()) * splits;
  const double waves = std::ceil(tiles / device.sms);
  const double block =
      std::max({c.tokens * c.width() / (c.product == kernels::Product::decoded ? 16.0 : 32.0), c.stage_bytes() / 36.0});
  const double memory = 1.0 * (p.m + p.n) * p.k * size_of(p.weight.values.dtype) / 2.8e6;
  return 2 + 0.05 * splits +
         std::max(memory,
                  waves * (std::ceil(1.0 * p.k / c.depth() / splits) * block + 500 + c.tokens * c.width() / 6) / 1600);
}

}  // namespace warpfit::ops::wgmma
