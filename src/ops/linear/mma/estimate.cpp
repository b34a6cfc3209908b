#include "ops/linear/mma/estimate.hpp"

#include "ops/tensor.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops::mma {
namespace {

double rough_us(int tokens, int width, double share, const LinearProblem& problem, const Device& device) {
  LinearProblem padded = problem;
  padded.m = round_up(problem.m, tokens);
  padded.n = round_up(problem.n, width);
  const std::int64_t tiles = padded.m / tokens * (padded.n / width);
  const double fill = planning::wave_fill(device, static_cast<double>(tiles));
  return planning::roofline_us(device, {.bytes = bytes_of(problem),
                                        .flops = flops_of(padded),
                                        .unit = planning::Unit::tensor_cores,
                                        .bandwidth_share = 0.6 * fill,
                                        .compute_share = share * fill / (1 + (32.0 / tokens) + (32.0 / width))});
}

}  // namespace

double estimate_us(const kernels::TiledConfig& c, int /*blocks_per_sm*/, const LinearProblem& problem,
                   const Device& device) {
  return rough_us(c.tokens, c.width, 0.5, problem, device);
}

double estimate_us(const kernels::StreamingConfig& c, int /*blocks_per_sm*/, const LinearProblem& problem,
                   const Device& device) {
  return rough_us(c.tokens, c.width(), 0.4, problem, device);
}

}  // namespace warpfit::ops::mma
