#include "ops/attention/wgmma/estimate.hpp"

#include <algorithm>
#include <cmath>

#include "ops/attention/compiled/params.hpp"
#include "ops/tensor.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops::wgmma {
namespace {

/// How many inner tiles an outer one visits, on average.
double steps_of(const AttentionProblem& problem, const kernels::Tiling& tiling) {
  constexpr int kSamples = 16;
  const std::int64_t outers = tiling.keys_outside ? problem.kv_length : problem.q_length;
  const std::int64_t inners = tiling.keys_outside ? problem.q_length : problem.kv_length;
  const std::int64_t tiles = divide_up(outers, tiling.outer());
  const std::int64_t samples = std::min<std::int64_t>(tiles, kSamples);
  std::int64_t steps = 0;
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    // Counted from the far end if the keys are outside, which makes the two sides alike.
    const std::int64_t end = std::min(outers, (((2 * sample + 1) * tiles / (2 * samples)) + 1) * tiling.outer());
    std::int64_t span = problem.causal ? std::clamp<std::int64_t>(end + inners - outers, 1, inners) : inners;
    if (problem.window > 0) span = std::min(span, problem.window + std::min<std::int64_t>(outers, tiling.outer()));
    steps += divide_up(span, tiling.inner());
  }
  return static_cast<double>(steps) / static_cast<double>(samples);
}

/// The work for each pair outside the tensor cores, as a multiple of a plain softmax's.
double pair_work(const AttentionProblem& problem) {
  return 1 + (problem.softcap ? 0.7 : 0) + (problem.alibi || problem.score_mod ? 0.5 : 0) + (problem.dropout ? 3 : 0) +
         (problem.mask == MaskKind::additive ? 2 : 0) + (problem.unmapped ? 4.5 : 0);
}

struct Load {
  double jobs = 0;
  double steps = 0;
  double step_cycles = 0;
  double job_cycles = 0;
  double bytes = 0;
};

double time_us(const Load& load, const AttentionProblem& problem, const Device& device) {
  constexpr double kThrottled = 0.87;  // The share of its peak clock that the chip keeps under this load.
  constexpr double kStartUs = 2;
  constexpr double kFirstMaskUs = 1.5;  // One warp reads the map and then the bits, before any tile is asked for.
  const bool level = problem.causal || problem.packed || variant_of(problem).mapped();
  const double waves =
      level && load.jobs > device.sms ? (load.jobs / device.sms) + 0.5 : std::ceil(load.jobs / device.sms);
  const double cycles = waves * ((load.steps * load.step_cycles) + load.job_cycles);
  const double busy_us = cycles / (device.clock_ghz * kThrottled * 1e3);
  const double memory_us = planning::roofline_us(device, {.bytes = load.bytes, .launches = 0});
  return std::max(busy_us, memory_us) + (0.1 * std::min(busy_us, memory_us)) + planning::kLaunchUs + kStartUs +
         (variant_of(problem).mapped() ? kFirstMaskUs : 0);
}

}  // namespace

double jobs_of(const AttentionProblem& problem, const kernels::Tiling& tiling) {
  const std::int64_t per_batch = tiling.keys_outside ? problem.kv_heads * divide_up(problem.kv_length, tiling.keys)
                                                     : problem.heads * divide_up(problem.q_length, tiling.queries);
  return static_cast<double>(problem.batch) * static_cast<double>(per_batch);
}

double estimate_us(const kernels::WgmmaForwardConfig& c, int splits, const AttentionProblem& problem,
                   const Device& device) {
  const double pairs = c.queries() * c.keys;
  const double products = 2 * pairs * (c.depth + c.width) / (device.tensor_flops_per_clock * (c.is_fp8() ? 2 : 1));
  // A step lasts as long as the busiest of the tensor cores, the other units, and one warpgroup's own chain of work.
  const double keys = c.keys * pair_work(problem);
  const double others = c.consumers * ((4 * keys) + 260);
  const double chain = (products / c.consumers) + (8 * keys) + 350;
  // A job's first tile, and those on the band's edges, take the exact way through the softmax.
  const double whole = steps_of(problem, c.tiling());
  const double steps = splits > 1 ? std::ceil(whole / splits) : whole;
  const int edges = (problem.causal ? 1 : 0) + (problem.window > 0 ? 1 : 0);
  const double exact_steps = std::clamp<double>(edges * kernels::ceil_div(c.queries(), c.keys), 1, steps);
  const auto slices = static_cast<double>(divide_up(problem.value_size, c.width));
  return time_us({.jobs = jobs_of(problem, c.tiling()) * slices * splits,
                  .steps = steps,
                  .step_cycles = std::max({(1.1 * products) + 220, others, chain}),
                  .job_cycles = exact_steps * c.keys * 12.5,
                  .bytes = bytes_of(problem)},
                 problem, device);
}

double estimate_us(const kernels::WgmmaBackwardConfig& c, int splits, const AttentionProblem& problem,
                   const Device& device) {
  const double pairs = kernels::WgmmaBackwardConfig::kOuter * c.inner;
  const std::int64_t depth = c.first_depth + (c.first_gradient ? c.first_depth + c.second_depth : 0) +
                             (c.second_gradient ? c.second_depth : 0) +
                             (c.sums_grad_q ? round_up(c.first_depth, 64) : 0);
  const double products = 2 * pairs * static_cast<double>(depth) / device.tensor_flops_per_clock;
  const double heads =
      c.keys_outside ? static_cast<double>(problem.heads) / static_cast<double>(problem.kv_heads * splits) : 1;
  return time_us({.jobs = jobs_of(problem, c.tiling()) * splits,
                  .steps = heads * steps_of(problem, c.tiling()),
                  .step_cycles = (products * (c.sums_grad_q ? 1.1 : 0.95)) + (pairs * pair_work(problem) * 0.04) + 420,
                  .job_cycles = c.outer_stages > 1 ? 2000.0 : 3500.0,
                  .bytes = bytes_of(problem) * (c.sums_grad_q ? 1.4 : 0.7)},
                 problem, device);
}

}  // namespace warpfit::ops::wgmma
