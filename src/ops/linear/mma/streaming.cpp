#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "ops/linear/mma/estimate.hpp"
#include "ops/linear/mma/gemm.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::StreamingConfig;

/// With more, the weight is read too often.
constexpr int kMostRows = 128;

struct Team {
  int warp_width;
  int warps_across;
  int splits;
};

constexpr auto kTeams = std::to_array<Team>({{32, 2, 8},
                                             {32, 2, 4},
                                             {32, 1, 8},
                                             {32, 1, 4},
                                             {32, 4, 2},
                                             {32, 2, 2},
                                             {16, 1, 16},
                                             {16, 1, 8},
                                             {16, 2, 8},
                                             {16, 4, 4},
                                             {16, 1, 4}});

std::string literal(const StreamingConfig& c) {
  return fmt::format("{{.product = {}, .tokens = {}, .warp_width = {}, .warps_across = {}, .splits = {}}}",
                     mma::literal(c.product), c.tokens, c.warp_width, c.warps_across, c.splits);
}

}  // namespace

void add_streaming_candidates(const LinearProblem& problem, const Device& device,
                              planning::Candidates<LinearCall>& candidates) {
  if (!device.features.has(Feature::load_matrix) || problem.m > kMostRows) return;
  const OperandPasses passes(problem, {.any_x_scales = true}, device.features);
  const int tokens = static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(problem.m, 8, 32)));
  for (const Team& team : kTeams) {
    const StreamingConfig c{product_of(problem, passes, device), tokens, team.warp_width, team.warps_across,
                            team.splits};
    const int warps_per_sm = tokens == 32 ? 8 : 16;
    if (c.warps() > warps_per_sm || c.shared_bytes() > device.shared_bytes_per_block) continue;
    const int blocks_per_sm = warps_per_sm / c.warps();
    const planning::Summary summary{
        .config = fmt::format("streaming {}x{}, {} warps, K in {}", c.tokens, c.width(), c.warps(), c.splits),
        .estimated_us = estimate_us(c, blocks_per_sm, problem, device),
        .shared_bytes = c.shared_bytes(),
        .threads = c.threads(),
        .general = tokens == 16 && team.warp_width == 32 && team.warps_across == 1 && team.splits == 8};
    candidates.push_back(candidate_for({.product = c.product,
                                        .name = "streaming",
                                        .config = literal(c),
                                        .tokens = tokens,
                                        .width = c.width(),
                                        .blocks_per_sm = blocks_per_sm,
                                        .summary = summary},
                                       passes, problem, device));
  }
}

}  // namespace warpfit::ops::mma
