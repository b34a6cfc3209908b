#include <algorithm>
#include <cmath>

#include "ops/attention/compiled/params.hpp"
#include "ops/attention/mma/forward.hpp"
#include "ops/compiled/cost.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::ForwardConfig;

std::int64_t blocks_of(const ForwardConfig& c, const ForwardSizes& sizes, const AttentionProblem& p) {
  return sizes.sequences * (p.heads / c.fold) * divide_up(sizes.queries, c.tiling().queries) *
         divide_up(p.value_size, c.width);
}

/// An SM's time for some of a block's work.
struct Cycles {
  double busy;  ///< That other blocks cannot use.
  double alone;
};

// The constants are fitted to the T4's and A100's kernels on an H100, which holds about this share of its boost clock.
constexpr double kSustainedClock = 0.886;
constexpr double kLanesPerCycle = 128;

Cycles tile_cycles(const ForwardConfig& c, bool from_memory, const AttentionProblem& p, const Device& device) {
  constexpr double kSharedBytesPerCycle = 128;
  constexpr double kFragmentFactor = 0.44;
  constexpr double kWarpCycles = 24;
  constexpr double kSharpness = 1.27;
  constexpr double kSchedulers = 4;
  constexpr double kExposedShare = 0.24;
  constexpr double kTileCycles = 420;
  constexpr double kBarrierCycles = 40;
  constexpr double kLoadCycles = 1400;
  const kernels::Variant variant = variant_of(p);
  const double pairs = c.rows * c.keys;
  const int warps = c.threads() / kernels::kWarp;

  const double products = 2 * pairs * (c.depth + c.width) / mma_flops_per_clock(device) / (c.has.fp8_mma ? 2 : 1);
  // The first tensor cores read each fragment twice, and the second have half the bandwidth.
  const int read =
      (c.has.async_copy ? 1 : 2) * ((c.warp_keys * (c.depth + c.width)) + (c.holds_q ? 0 : c.warp_rows * c.depth));
  const double fill_factor = c.copies_async() ? 0.44 : 2.5;
  const double moving = ((kFragmentFactor * warps * read * bytes_of(c.multiplied)) + (fill_factor * c.buffer_bytes())) /
                        kSharedBytesPerCycle;
  const double per_pair = 6.4 + (variant.modifies() ? 4 : 0) + (variant.unmapped ? 12 : 0) + (variant.dropout ? 16 : 0);
  const int decoding = c.kv == c.multiplied ? 0 : 2 * c.keys * (c.depth + c.width);
  const double arithmetic = (((pairs * per_pair) + decoding) / kLanesPerCycle) + (warps * kWarpCycles);
  const double serial = ((products + arithmetic) * std::max(1.0, kSchedulers / warps)) + (kExposedShare * moving) +
                        kTileCycles + (c.buffers() == 1 ? kBarrierCycles : 0);
  const double waiting = from_memory ? kLoadCycles / std::max(0.5, c.stages - 1.0) : 0;
  return {slowest({products, moving, arithmetic}, kSharpness), std::max(serial, waiting)};
}

/// Loading Q and the first keys, and writing the results.
Cycles ends_cycles(const ForwardConfig& c) {
  constexpr double kInstructionsPerValue = 29;
  constexpr double kWaitingCycles = 3000;
  const double busy = kInstructionsPerValue * c.rows * (c.depth + c.width) / kLanesPerCycle;
  return {busy, kWaitingCycles + busy};
}

/// The keys of an average query.
double keys_reached(const AttentionProblem& p) {
  const auto rows = static_cast<double>(p.batch * p.heads) * static_cast<double>(p.q_length);
  return flops_of(p) / (2 * rows * static_cast<double>(p.head_size + p.value_size));
}

int bytes_in_flight(const ForwardConfig& c) { return (c.stages - 1) * c.keys * (c.depth + c.width) * bytes_of(c.kv); }

/// Memory is slower when an SM has more than this on its way.
constexpr int kBestBytesInFlight = 65536;

double bandwidth_share(const ForwardConfig& c, double blocks_per_sm, double tiles, const AttentionProblem& p) {
  // Blocks that read the same keys do not always find them in L2.
  if (c.fold * p.kv_heads < p.heads || p.q_length > c.tiling().queries) return 0.82;
  if (c.stages == 1) return 0.88;
  // With two stages, a block has nothing on its way for a part of its first and last tiles.
  const double ends = c.stages == 2 ? 1 - (0.3 / (tiles + 1)) : 1;
  return ends * (blocks_per_sm * bytes_in_flight(c) > kBestBytesInFlight ? 0.895 : 0.91);
}

bool is_uneven(std::int64_t sequences, const AttentionProblem& p) {
  return sequences > 1 && (p.packed || p.kv_lengths);
}

}  // namespace

int splits_of(const ForwardKernel& kernel, const ForwardSizes& sizes, const AttentionProblem& problem, int sms) {
  constexpr std::int64_t kMostSplits = 128;
  constexpr std::int64_t kFewestTiles = 2;
  constexpr std::int64_t kWavesToEvenOut = 3;
  if (!kernel.splits_keys) return 1;
  const std::int64_t blocks = std::max<std::int64_t>(1, blocks_of(kernel.config, sizes, problem));
  const ForwardConfig& c = kernel.config;
  const bool streams = c.rows == c.warp_rows && bytes_in_flight(c) >= kBestBytesInFlight;
  const std::int64_t wave = std::int64_t{sms} * (streams ? 1 : kernel.blocks_per_sm);
  // One full wave is best, unless lengths that only the device knows may differ.
  const bool fills = !is_uneven(sizes.sequences, problem) && 5 * (wave / blocks) * blocks >= 4 * wave;
  const std::int64_t wanted = fills ? wave / blocks : divide_up(kWavesToEvenOut * sms * kernel.blocks_per_sm, blocks);
  const std::int64_t tiles = std::max<std::int64_t>(1, divide_up(sizes.keys, kernel.config.keys));
  const std::int64_t each = std::max(kFewestTiles, divide_up(tiles, std::min(wanted, kMostSplits)));
  return static_cast<int>(divide_up(tiles, each));
}

ForwardSizes sizes_of(const AttentionProblem& p) {
  return {p.batch, p.q_length, p.window > 0 ? p.window : p.kv_length};
}

double estimate_us(const ForwardKernel& kernel, const AttentionProblem& p, const Device& device) {
  constexpr double kL2BytesPerSmCycle = 32;
  constexpr double kUnevenFactor = 1.1;
  constexpr double kGeneralFactor = 1.05;
  constexpr double kSharpness = 9;
  const ForwardConfig& c = kernel.config;
  const int splits = splits_of(kernel, sizes_of(p), p, device.sms);
  const auto blocks = static_cast<double>(blocks_of(c, sizes_of(p), p) * splits);

  // A tile of rows overhangs each edge of the band.
  const double reached = keys_reached(p);
  const auto queries = static_cast<double>(std::min<std::int64_t>(c.tiling().queries, p.q_length));
  const double overhang = ((p.causal ? 0.5 : 0) + (p.window > 0 ? 0.5 : 0)) * queries;
  const double tiles = std::ceil(std::min((reached + overhang) / c.keys, count(p.kv_length, c.keys)) / splits);

  const Cycles tile = tile_cycles(c, p.q_length * (p.heads / p.kv_heads) <= std::int64_t{4} * c.rows, p, device);
  const Cycles ends = ends_cycles(c);
  const double per_sm = std::ceil(blocks / device.sms);
  const double rounds = std::ceil(per_sm / kernel.blocks_per_sm);
  // The last queries of a causal call walk all the keys.
  const double longest = p.window > 0 ? tiles : std::ceil(count(p.kv_length, c.keys) / splits);
  const double alone = std::max(rounds * ((tiles * tile.alone) + ends.alone), (longest * tile.alone) + ends.alone);
  const double cycles = slowest({per_sm * ((tiles * tile.busy) + ends.busy), alone}, kSharpness);

  const double l2_cycles =
      blocks * tiles * c.keys * (c.depth + c.width) * bytes_of(c.kv) / (kL2BytesPerSmCycle * device.sms);
  const double read_share =
      std::min(1.0, (reached + static_cast<double>(p.q_length)) / static_cast<double>(p.kv_length));
  const double partial_bytes = c.partial() ? 4 * blocks * queries * c.fold * c.width : 0;
  const double memory_us =
      ((bytes_of(p) * read_share) + (2 * partial_bytes)) /
      (bandwidth_share(c, std::min<double>(per_sm, kernel.blocks_per_sm), tiles, p) * device.bandwidth_gbs * 1e3);

  const double streams_us =
      slowest({to_us(cycles / kSustainedClock, device), to_us(l2_cycles, device), memory_us}, kSharpness);
  const double launch_us = c.has.dependent_launch ? 2 : 3;
  // A plan also serves batches of half its size, which only split keys make any quicker.
  const bool is_rigid = !kernel.splits_keys && p.batch > 4 && blocks < device.sms;
  return launch_us + (streams_us * (is_rigid || (is_uneven(p.batch, p) && rounds < 2) ? kUnevenFactor : 1) *
                      (kernel.general ? kGeneralFactor : 1));
}

}  // namespace warpfit::ops::mma
