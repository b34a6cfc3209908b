#include <algorithm>
#include <cmath>

#include "ops/attention/compiled/params.hpp"
#include "ops/attention/mma/backward.hpp"
#include "ops/compiled/cost.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::BackwardConfig;

/// An SM's cycles for one inner tile, when it has so many `blocks`.
double step_cycles(const BackwardConfig& c, int blocks, const AttentionProblem& p, const Device& device) {
  constexpr double kLanesPerCycle = 128;
  constexpr double kSharedBytesPerCycle = 128;
  constexpr double kL2BytesPerCycle = 28;
  constexpr double kSchedulers = 4;
  constexpr double kWarpInstructions = 250;
  constexpr double kLoadCycles = 1400;
  constexpr double kSharpness = 2.5;
  constexpr double kWarpsThatHideLatency = 8;
  constexpr double kOneStageFactor = 1.02;
  constexpr double kLockstepFactor = 1.07;  ///< Nothing else runs while a lone block adds to grad_q.
  const kernels::Variant variant = variant_of(p);
  const auto when = [](bool condition, double value) { return condition ? value : 0; };
  const double pairs = c.outer * c.inner;

  const double own =
      c.depth + when(c.keeps_depth(), c.depth) + when(c.differentiates(), c.width) + when(c.grad_v, c.width);
  const double products = 2 * pairs * (own + when(c.adds_grad_q(), c.depth)) / mma_flops_per_clock(device);
  const double read = (own / c.warp_rows) + ((c.depth + when(c.differentiates() && !c.holds, c.width)) / c.chunk) +
                      when(c.adds_grad_q(), (c.depth * ((1.0 / c.piece_rows()) + (1.0 / c.piece_columns()))) + 1);
  const double moving =
      ((pairs * read * (c.has.load_matrix ? 2 : 4)) + (2.0 * c.team * c.warps() * c.exchange_bytes()) +
       ((c.has.async_copy ? 1.5 : 3) * c.stage_bytes())) /
      kSharedBytesPerCycle;
  const double per_pair =
      8 + when(variant.modifies(), 6) + when(variant.unmapped, 12) + when(variant.dropout, 20) + when(c.trains, 60);
  const double arithmetic =
      (pairs * c.team * per_pair / kLanesPerCycle) + (c.warps() * kWarpInstructions / kSchedulers);
  const double traffic = (c.stage_bytes() + when(c.adds_grad_q(), 4.0 * c.inner * c.depth)) / kL2BytesPerCycle;
  const double waiting = when(!c.has.async_copy && c.waiting_registers() == 0, kLoadCycles / blocks);
  return waiting + slowest({products, moving, arithmetic, traffic}, kSharpness) *
                       (c.stages == 1 ? kOneStageFactor : 1) *
                       std::sqrt(std::max(1.0, kWarpsThatHideLatency / (blocks * c.warps()))) *
                       (blocks == 1 && c.adds_grad_q() && !c.hides_additions() ? kLockstepFactor : 1);
}

}  // namespace

int splits_of(const BackwardKernel& kernel, const BackwardSizes& sizes, const AttentionProblem& problem, int sms) {
  constexpr std::int64_t kMostSplits = 64;
  constexpr std::int64_t kFewestSteps = 4;
  constexpr std::int64_t kWavesToEvenOut = 3;
  const BackwardConfig& c = kernel.config;
  const std::int64_t blocks =
      std::max<std::int64_t>(1, sizes.sequences * problem.kv_heads * divide_up(sizes.keys, c.outer));
  const std::int64_t tiles = divide_up(sizes.queries, c.inner);
  const std::int64_t wanted = std::min({kWavesToEvenOut * sms * kernel.blocks_per_sm / blocks, tiles,
                                        tiles * (problem.heads / problem.kv_heads) / kFewestSteps, kMostSplits});
  return c.keys_outside ? static_cast<int>(std::max<std::int64_t>(1, wanted)) : 1;
}

double estimate_us(const BackwardKernel& kernel, bool splits_queries, const AttentionProblem& p, const Device& device) {
  constexpr double kBlockCycles = 5000;
  constexpr double kStallFactor = 1.2;
  constexpr double kUnevenSizesFactor = 1.12;
  constexpr double kSharpness = 6;
  const BackwardConfig& c = kernel.config;
  const int splits = splits_queries ? splits_of(kernel, {p.batch, p.q_length, p.kv_length}, p, device.sms) : 1;
  const std::int64_t outer_rows = c.keys_outside ? p.kv_length : p.q_length;
  const std::int64_t inner_rows = c.keys_outside ? p.q_length : p.kv_length;
  const double heads = static_cast<double>(p.batch) * static_cast<double>(c.keys_outside ? p.kv_heads : p.heads);
  const double blocks = heads * count(outer_rows, c.outer) * splits;
  const double walks = c.keys_outside ? count(p.heads, p.kv_heads) : 1;

  // An outer tile walks the inner rows of an average row, and overhangs each edge of the band.
  const double pairs = flops_of(p) / 2 / static_cast<double>((3 * p.head_size) + (2 * p.value_size));
  const double overhang = ((p.causal ? 0.5 : 0) + (p.window > 0 ? 0.5 : 0)) * c.outer;
  const double reached = (pairs / (heads * walks * static_cast<double>(outer_rows))) + overhang;
  const double most = count(inner_rows, c.inner);
  const double steps = walks * std::ceil(std::min(reached / c.inner, most) / splits);
  const double longest = p.window > 0 ? steps : walks * std::ceil(most / splits);

  const double per_sm = std::ceil(blocks / device.sms);
  const int together = static_cast<int>(std::min<double>(per_sm, kernel.blocks_per_sm));
  const double loop = std::max(per_sm * steps, longest) * step_cycles(c, together, p, device);
  const double cycles = kStallFactor * (loop + (per_sm / together * kBlockCycles));
  const double partial_bytes = c.out == kernels::Type::fp32 ? 8 * blocks * c.outer * (c.depth + c.width) : 0;
  const double bytes_per_us = device.bandwidth_gbs * 0.9e3;
  return (c.has.dependent_launch ? 1 : 2) + (partial_bytes / bytes_per_us) +
         (slowest({to_us(cycles, device), bytes_of(p) / bytes_per_us}, kSharpness) *
          (c.whole ? 1 : kUnevenSizesFactor));
}

}  // namespace warpfit::ops::mma
