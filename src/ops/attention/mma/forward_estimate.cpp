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
  return sizes.sequences * (p.heads / c.fold) * divide_up(sizes.queries, c.tiling().queries) * divide_up(p.value_size, c.width);
}

/// An SM's cycles for one tile of keys.
struct TileCycles {
  double busy;   ///< Among other blocks.
  double alone;
};

TileCycles cycles_of(const ForwardConfig& c, const AttentionProblem& p, const Device& device) {
  constexpr double kLanesPerCycle = 128;
  constexpr double kSharedBytesPerCycle = 128;
  constexpr double kSchedulers = 4;
  constexpr double kSharpness = 2.5;
  constexpr double kWarpInstructions = 120;
  constexpr double kLoadCycles = 1400;
  const kernels::Variant variant = variant_of(p);
  const double pairs = c.rows * c.keys;
  const int warps = c.threads() / kernels::kWarp;

  const double products = 2 * pairs * (c.depth + c.width) / mma_flops_per_clock(device) /
                          (c.has.fp8_mma ? 2 : 1);
  const int read = (c.warp_keys * (c.depth + c.width)) + (c.holds_q ? 0 : c.warp_rows * c.depth);
  const double moving = (((c.has.load_matrix ? 1 : 2) * warps * read * bytes_of(c.multiplied)) +
                         ((c.copies_async() ? 1.5 : 3) * c.buffer_bytes())) / kSharedBytesPerCycle;
  const int per_pair = 8 + (variant.modifies() ? 4 : 0) + (variant.dropout ? 16 : 0);
  const int decoding = c.kv == c.multiplied ? 0 : 3 * c.keys * (c.depth + c.width);
  const double arithmetic = (((pairs * per_pair) + (c.key_warps() * c.rows * c.width) + decoding) / kLanesPerCycle) +
                            (warps * kWarpInstructions / kSchedulers);
  const double busy = slowest({products, moving, arithmetic}, kSharpness);
  const double serial = (products + arithmetic) * std::max(1.0, kSchedulers / warps);
  return {busy, std::max({busy, serial, kLoadCycles / std::max(0.5, c.stages - 1.0)})};
}

}  // namespace

int splits_of(const ForwardKernel& kernel, const ForwardSizes& sizes, const AttentionProblem& problem, int sms) {
  constexpr std::int64_t kMostSplits = 128;
  constexpr std::int64_t kFewestTiles = 2;
  constexpr std::int64_t kWavesToEvenOut = 3;
  if (!kernel.splits_keys) return 1;
  const std::int64_t blocks = std::max<std::int64_t>(1, blocks_of(kernel.config, sizes, problem));
  const std::int64_t resident = std::int64_t{sms} * kernel.blocks_per_sm;
  // One full wave is best, unless lengths that only the device knows may differ.
  const bool even = sizes.sequences == 1 || !(problem.packed || problem.kv_lengths);
  const bool fills = 5 * (resident / blocks) * blocks >= 4 * resident;
  const std::int64_t wanted = even && fills ? resident / blocks : divide_up(kWavesToEvenOut * resident, blocks);
  const std::int64_t tiles = std::max<std::int64_t>(1, divide_up(sizes.keys, kernel.config.keys));
  const std::int64_t each = std::max(kFewestTiles, divide_up(tiles, std::min(wanted, kMostSplits)));
  return static_cast<int>(divide_up(tiles, each));
}

double estimate_us(const ForwardKernel& kernel, const AttentionProblem& p, const Device& device) {
  constexpr double kBlockCycles = 3500;
  constexpr double kL2BytesPerSmCycle = 32;
  constexpr double kUnevenFactor = 1.1;
  constexpr double kGeneralFactor = 1.05;
  constexpr double kSharpness = 6;
  const ForwardConfig& c = kernel.config;
  const ForwardSizes sizes{p.batch, p.q_length, p.window > 0 ? p.window : p.kv_length};
  const int splits = splits_of(kernel, sizes, p, device.sms);
  const auto blocks = static_cast<double>(blocks_of(c, sizes, p) * splits);

  // A tile of rows walks the keys of an average query, and overhangs each edge of the band.
  const double reached = flops_of(p) / 2 / static_cast<double>(std::max<std::int64_t>(1, p.batch * p.heads * p.q_length * (p.head_size + p.value_size)));
  const auto queries = static_cast<double>(std::min<std::int64_t>(c.tiling().queries, p.q_length));
  const double overhang = ((p.causal ? 0.5 : 0) + (p.window > 0 ? 0.5 : 0)) * queries;
  const double tiles = std::ceil(std::min((reached + overhang) / c.keys, count(p.kv_length, c.keys)) / splits);

  const TileCycles tile = cycles_of(c, p, device);
  const double per_sm = std::ceil(blocks / device.sms);
  const double rounds = std::max(1.0, per_sm / kernel.blocks_per_sm);
  const double cycles = std::max(per_sm * tiles * tile.busy, rounds * tiles * tile.alone) + (rounds * kBlockCycles);
  const double l2_bytes = blocks * tiles * c.keys * (c.depth + c.width) * bytes_of(c.kv);
  const double memory_bytes = bytes_of(p) * std::min(1.0, (reached + static_cast<double>(p.q_length)) / static_cast<double>(std::max<std::int64_t>(1, p.kv_length)));
  const double streams = slowest({to_us(cycles, device), to_us(l2_bytes / (kL2BytesPerSmCycle * device.sms), device),
                                  memory_bytes / (device.bandwidth_gbs * 0.92e3)}, kSharpness);
  const bool uneven = (p.packed || p.kv_lengths) && p.batch > 1 && rounds < 2;
  return (c.has.dependent_launch ? 1 : 2) + (streams * (uneven ? kUnevenFactor : 1) * (kernel.general ? kGeneralFactor : 1));
}

}  // namespace warpfit::ops::mma
