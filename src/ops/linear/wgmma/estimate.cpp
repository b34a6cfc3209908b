#include "ops/linear/wgmma/estimate.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/linear/traffic.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops::wgmma {
namespace {

using kernels::PersistentConfig;
using kernels::Product;
using kernels::SplitConfig;

constexpr double kSplitSharpness = 2.45;
constexpr double kPersistentSharpness = 2.94;
constexpr double kLoadLatencyCycles = 1110;
constexpr double kBarrierCycles = 184;
constexpr double kReferenceFlopsPerClock = 4096;

/// A block of K for `groups` of 64 rows. Below a width of 64, reading shared memory takes longer than multiplying.
double mma_cycles(int groups, int width, const Device& device) {
  const double multiply = width / 2.0 * kReferenceFlopsPerClock / device.tensor_flops_per_clock;
  return groups * kernels::kMmaSteps * std::max(multiply, 16 + (width / 4.0));
}

/// Busy tensor cores meet the power limit within tens of microseconds, which slows the SMs but not L2.
double throttling(const LinearProblem& p, bool fp8, const Device& device) {
  constexpr double kMostSlowdown = 0.25;
  constexpr double kOnsetUs = 60;
  const double busy_us = to_us(flops_of(p) / (fp8 ? 2 : 1) / device.tensor_flops_per_clock / device.sms, device);
  return 1 + (kMostSlowdown * busy_us / (busy_us + kOnsetUs));
}

/// One block of K in the split kernel: what it takes of its SM, and how long it takes however idle that SM is.
struct BlockCycles {
  double busy;
  double latency;
};

BlockCycles block_cycles(const SplitConfig& c, const Device& device) {
  const double mma = mma_cycles(c.consumers, c.tokens, device);
  const double scaling = 2.0 * c.tokens;
  switch (c.product) {
    case Product::decoded:
      return {std::max(2 * mma, c.consumers * (333 + (3.26 * c.tokens))), 291 + scaling};
    case Product::microscaled:
      return {std::max(c.x_tiles() * mma, c.consumers * c.x_tiles() * (c.fp4 ? 125.0 : 180.0)), c.x_tiles() * 300.0};
    case Product::fp8:
      return {2.33 * mma, 271 + scaling};
    case Product::rounded:
      return {std::max(2.33 * mma, 17.6 * c.tokens), 585 + scaling};
    default:
      return {mma, kBarrierCycles};
  }
}

}  // namespace

int resident_clusters(const Device& device, int cluster, int blocks_per_sm) {
  // The driver's answers on a chip of 132 SMs, for clusters of 1 to 8, with one block an SM and with two.
  constexpr int kMeasuredSms = 132;
  constexpr std::array<std::array<int, kernels::kMaxSplits>, 2> kClusters{
      {{132, 66, 39, 30, 22, 17, 15, 15}, {264, 132, 79, 62, 47, 39, 32, 30}}};
  return std::max(1, kClusters.at(blocks_per_sm - 1).at(cluster - 1) * device.sms / kMeasuredSms);
}

double estimate_us(const PersistentConfig& c, const LinearProblem& p, const Device& device) {
  constexpr double kLaunchUs = 1.61;
  constexpr double kNoRoomUs = 0.48;  // Past half the SMs, the next kernel cannot get ready on the others.
  constexpr double kFp8Factor = 1.1;
  constexpr double kClockFactor = 1.026;
  constexpr double kColumnsLost = 4.2;
  constexpr double kStoreCyclesPerSum = 0.088;
  constexpr double kActivationCyclesPerSum = 0.076;
  constexpr double kDeferredShare = 0.44;
  constexpr double kUnalignedFactor = 4;

  const int rows = c.height() * c.cluster_rows;
  const int columns = c.width * c.cluster_columns;
  const double tiles = likely_row_tiles(p, rows) * count(p.n, columns);
  const double resident = resident_clusters(device, c.cluster(), 1);
  const double waves = std::ceil(tiles / resident);
  // Over many waves the blocks drift apart, and their streams overlap better.
  const Traffic traffic{rows, columns, kernels::bytes_of(c.input), kPersistentSharpness + (std::log2(waves) / 2)};

  const double mma = mma_cycles(c.height() / kernels::kMmaRows, c.width, device) * (c.is_fp8() ? kFp8Factor : 1) *
                     (kClockFactor + (kColumnsLost / c.width)) * throttling(p, c.is_fp8(), device);
  const double block = slowest({mma, kLoadLatencyCycles / c.stages, kBarrierCycles}, kSplitSharpness);
  const int sums = c.height() * c.width;
  const double store = sums * kStoreCyclesPerSum * (c.store == kernels::Store::boxes ? 1 : kUnalignedFactor);
  constexpr double kRotationCyclesPerSum = 0.03;
  const double activation = sums * ((p.activation == Activation::none ? 0 : kActivationCyclesPerSum) +
                                    (c.rotated_head > 0 ? kRotationCyclesPerSum : 0));
  const double exposed =
      c.teamwork == kernels::Teamwork::tiles ? 0 : (store * (c.deferred_store ? kDeferredShare : 1)) + activation;

  const double blocks = c.by_depth ? std::max((likely_depth(p) / c.depth()) + 0.5, 1.0) : count(p.k, c.depth());
  const double sm_us = to_us((waves * blocks * block) + ((waves - 1) * exposed), device);
  const bool crowded = 2 * std::min(tiles, resident) * c.cluster() > device.sms;
  return kLaunchUs + (crowded ? kNoRoomUs : 0) + to_us(store + activation, device) +
         streams_us(sm_us, traffic, p, device);
}

double estimate_us(const SplitConfig& widest, int splits, const LinearProblem& p, const Device& device) {
  constexpr double kLaunchUs = 1.66;
  constexpr double kNoRoomUs = 1.1;
  constexpr double kSharedSmUs = 0.89;
  constexpr double kNextWaveUs = 1.72;
  constexpr double kClusterUs = 0.23;
  constexpr double kUnevenUs = 0.11;
  constexpr double kAwkwardSplitShare = 0.018;  // Each, for an uneven split and for a large cluster.
  constexpr double kSendCyclesPerSum = 0.363;
  constexpr double kFinishCyclesPerToken = 19;

  SplitConfig c = widest;
  if (c.epilogue.grouped) {  // A tile takes the narrowest form that holds it.
    const double rows = 1.4 * likely_rows(p) / likely_row_tiles(p, c.tokens);
    c.tokens = std::clamp(static_cast<int>(rows), std::min(c.tokens, std::max(c.tokens / 4, 16)), c.tokens);
  }
  const std::int64_t k_blocks = divide_up(p.k, c.depth());
  const bool uneven = k_blocks % splits != 0;
  const Traffic traffic{c.tokens, c.width(), kernels::bytes_of(c.x), kSplitSharpness,
                        1 + (uneven ? kAwkwardSplitShare : 0) + (splits > 4 ? kAwkwardSplitShare : 0)};
  const double tiles = likely_row_tiles(p, widest.tokens) * count(p.n, c.width());
  const double resident = resident_clusters(device, splits, c.blocks_per_sm);
  const double waves = std::ceil(tiles / resident);
  const double blocks_per_sm = std::ceil(tiles / resident_clusters(device, splits, 1));

  BlockCycles block = block_cycles(c, device);
  // Nothing of a group's weight is fetched ahead, and its first scales come from memory.
  if (c.epilogue.grouped && c.product == Product::decoded) block.latency *= 2.5;
  const double loop = count(k_blocks, splits) * slowest({blocks_per_sm * block.busy, waves * block.latency,
                                                         waves * kLoadLatencyCycles / c.stages},
                                                        kSplitSharpness);
  const double reduction = c.tokens * ((kSendCyclesPerSum * c.width() * (splits - 1)) + kFinishCyclesPerToken) / splits;
  const double tail_us = to_us(reduction, device) + (splits > 1 ? kClusterUs : 0);

  const bool crowded = c.blocks_per_sm == 1 && 2 * std::min(tiles, resident) * splits > device.sms;
  return kLaunchUs + tail_us + (crowded ? kNoRoomUs : 0) +
         (blocks_per_sm > 1 && !c.epilogue.grouped ? kSharedSmUs : 0) + (uneven ? kUnevenUs : 0) +
         streams_us(to_us(loop, device) + ((waves - 1) * (tail_us + kNextWaveUs)), traffic, p, device);
}

}  // namespace warpfit::ops::wgmma
