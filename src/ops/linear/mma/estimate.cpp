#include "ops/linear/mma/estimate.hpp"

#include <algorithm>
#include <cmath>

#include "ops/linear/traffic.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::MmaProduct;

constexpr double kLanesPerCycle = 128;
constexpr double kSharedBytesPerCycle = 128;

/// Tiles are spread over the SMs, each of which runs a few at once.
struct Waves {
  double tiles_per_sm;
  double rounds;

  Waves(int tokens, int width, int blocks_per_sm, const LinearProblem& p, const Device& device)
      : tiles_per_sm(std::ceil(likely_row_tiles(p, tokens) * count(p.n, width) / device.sms)),
        rounds(std::ceil(tiles_per_sm / blocks_per_sm)) {}
};

/// Both kernels get the same memory, so on a GPU that has little of it their SMs' work still decides.
double total_us(double sm_cycles, const MmaProduct& product, int tokens, int width, const LinearProblem& p,
                const Device& device) {
  constexpr double kSharpness = 4;
  constexpr double kMemoryFactor = 1.27;
  const double launch_us = product.has.dependent_launch ? 1.05 : 2.05;
  return launch_us + streams_us(to_us(sm_cycles, device),
                                {tokens, width, bytes_of(product.x), kSharpness, kMemoryFactor}, p, device);
}

double mma_cycles(const MmaProduct& product, int sums, int depth, const Device& device) {
  return 2.0 * sums * depth / mma_flops_per_clock(device) / (product.has.fp8_mma ? 2 : 1);
}

/// For a warp's rows of both operands. Some of it hides behind the products.
double decoding_cycles(const MmaProduct& product, int tokens, int width, int depth) {
  constexpr double kExposedShare = 0.57;
  if (product.weight == product.multiplied()) return 0;
  const bool slow =
      product.weight == kernels::Type::e4m3 && product.multiplied() == kernels::Type::bf16 && !product.has.fp8_convert;
  const int instructions = (slow ? 12 : 8) + (product.block != 0 ? 2 : 0);
  return kExposedShare * instructions * depth * (width + (product.scales_x() ? tokens : 0)) / kLanesPerCycle;
}

/// A warp's products and its other instructions hardly overlap in this loop, so they add up.
double sliced_us(const kernels::TiledConfig& c, int blocks_per_sm, const LinearProblem& p, const Device& device) {
  constexpr double kMmaFactor = 1.6;
  constexpr double kInstructionFactor = 0.45;
  constexpr double kWarpStageCycles = 33;
  constexpr double kAloneFactor = 0.8;
  constexpr double kLoadCycles = 1150;
  constexpr double kTileCycles = 8500;
  const MmaProduct& product = c.product;
  const auto tokens = static_cast<int>(kernels::kSliceTokens * likely_row_tiles(p, kernels::kSliceTokens) /
                                       likely_row_tiles(p, c.tokens));
  int scalings = product.scales_block_sums() ? c.depth / product.block : 0;
  if (product.scales_weight()) scalings = (product.scales_x() ? 2 : 1) * c.depth / c.held_depth;

  const int sums = tokens * c.width;
  const double instructions = decoding_cycles(product, tokens, c.width, c.depth) + (scalings * sums / kLanesPerCycle);
  const double busy = (kMmaFactor * mma_cycles(product, sums, c.depth, device)) + (kInstructionFactor * instructions) +
                      (kWarpStageCycles * c.warps());
  const double alone = slowest({kAloneFactor * busy, kLoadCycles / (c.stages - 1)}, 2);
  const auto [tiles, rounds] = Waves(c.tokens, c.width, blocks_per_sm, p, device);
  const double cycles = (count(p.k, c.depth) * slowest({tiles * busy, rounds * alone}, 4)) + (rounds * kTileCycles);
  return total_us(cycles, product, c.tokens, c.width, p, device);
}

}  // namespace

double estimate_us(const kernels::TiledConfig& c, int blocks_per_sm, const LinearProblem& p, const Device& device) {
  if (c.held_depth != 0) return sliced_us(c, blocks_per_sm, p, device);
  constexpr double kStageSharpness = 2.28;
  constexpr double kMmaFactor = 0.9;
  constexpr double kScalingInstructions = 1.75;
  constexpr double kFragmentFactor = 0.45;
  constexpr double kBarrierCycles = 46;
  constexpr double kTileCycles = 1350;
  const MmaProduct& product = c.product;
  const bool async = product.has.async_copy;
  const double fill_factor = async ? 1.43 : 4.75;  // Without asynchronous copies a stage crosses L1 three times.
  const double load_cycles = async ? 1370.0 / (c.stages - 1) : 987;
  const double finish_cycles_per_sum = c.direct ? 0.12 : 0.4;

  const int sums = c.tokens * c.width;
  const double arithmetic = (kMmaFactor * mma_cycles(product, sums, c.depth, device)) +
                            (c.warps() * decoding_cycles(product, c.warp_tokens, c.warp_width, c.depth)) +
                            (product.scales_weight() ? kScalingInstructions * sums / kLanesPerCycle : 0);
  const int fragment_bytes =
      c.warps() * c.depth * ((c.warp_tokens * bytes_of(product.x)) + (c.warp_width * bytes_of(product.weight)));
  const double moving = ((kFragmentFactor * fragment_bytes) + (fill_factor * c.stage_bytes())) / kSharedBytesPerCycle;
  const double busy = slowest({arithmetic, moving}, kStageSharpness);
  const double alone = slowest({busy + kBarrierCycles, load_cycles}, kStageSharpness);

  const auto [tiles, rounds] = Waves(c.tokens, c.width, blocks_per_sm, p, device);
  const double cycles = (std::ceil(likely_depth(p) / c.depth) * std::max(tiles * busy, rounds * alone)) +
                        (rounds * kTileCycles) + (tiles * sums * finish_cycles_per_sum);
  return total_us(cycles, product, c.tokens, c.width, p, device);
}

double estimate_us(const kernels::StreamingConfig& c, int blocks_per_sm, const LinearProblem& p, const Device& device) {
  constexpr double kSharpness = 1.64;
  constexpr double kLoadCycles = 1250;
  constexpr double kOneWarpFactor = 1.5;
  constexpr double kTileCycles = 660;
  constexpr double kFinishCyclesPerSum = 0.225;
  const MmaProduct& product = c.product;

  const int sums = c.tokens * c.width;
  const double arithmetic =
      mma_cycles(product, sums, c.depth(), device) + decoding_cycles(product, c.tokens, c.width, c.depth());
  const double moving =
      ((c.width * kernels::kRowBytes) + (c.tokens * c.depth() * bytes_of(product.x))) / kSharedBytesPerCycle;
  const double alone = kLoadCycles + (kOneWarpFactor * (arithmetic + moving));

  const auto [tiles, rounds] = Waves(c.tokens, c.width, blocks_per_sm, p, device);
  const double blocks = count(p.k, c.depth());
  const double cycles =
      slowest({tiles * blocks * arithmetic, tiles * blocks * moving, rounds * std::ceil(blocks / c.warps) * alone},
              kSharpness) +
      (rounds * kTileCycles) + (tiles * c.warps * sums * kFinishCyclesPerSum);
  return total_us(cycles, product, c.tokens, c.width, p, device);
}

}  // namespace warpfit::ops::mma
