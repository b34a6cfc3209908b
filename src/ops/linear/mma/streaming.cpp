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
  int width;
  int warps;
};

constexpr auto kTeams = std::to_array<Team>({{32, 8}, {32, 4}, {16, 16}, {16, 8}, {16, 4}});
constexpr Team kGeneralTeam{16, 8};
constexpr int kGeneralTokens = 16;

void add_team(const Team& team, int tokens, const OperandPasses& passes, const LinearProblem& problem,
              const Device& device, planning::Candidates<LinearCall>& candidates) {
  const StreamingConfig c{product_of(problem, passes, device), tokens, team.width, team.warps};
  // A warp holds a whole round of loads: up to 128 registers a lane for 16 tokens, and more for 32. Groups and block
  // scales take some of them.
  const bool plain = c.product.block == 0 && problem.grouping == Grouping::none;
  int warps_per_sm = tokens > 16 ? 8 : 16;
  if (!plain && tokens == 16) warps_per_sm = c.product.block == 0 ? 12 : 8;
  const int blocks_per_sm = warps_per_sm / c.warps;
  if (blocks_per_sm == 0) return;
  const planning::Summary summary{
      .config = fmt::format("streaming {}x{}, K in {}", c.tokens, c.width, c.warps),
      .estimated_us = estimate_us(c, resident_blocks(blocks_per_sm, c.shared_bytes(), device), problem, device),
      .shared_bytes = c.shared_bytes(),
      .threads = c.threads(),
      .general = tokens == kGeneralTokens && team.width == kGeneralTeam.width && team.warps == kGeneralTeam.warps};
  const std::string config = fmt::format("{{.product = {}, .tokens = {}, .width = {}, .warps = {}}}",
                                         literal(c.product), c.tokens, c.width, c.warps);
  candidates.push_back(candidate_for({.product = c.product,
                                      .name = "streaming",
                                      .config = config,
                                      .tokens = tokens,
                                      .width = c.width,
                                      .blocks_per_sm = blocks_per_sm,
                                      .walks_tiles = problem.grouping != Grouping::none,
                                      .summary = summary},
                                     passes, problem, device));
}

}  // namespace

void add_streaming_candidates(const LinearProblem& problem, const Device& device,
                              planning::Candidates<LinearCall>& candidates) {
  const double rows = rows_to_cover(problem);
  if (!device.features.has(Feature::load_matrix) || problem.grouping == Grouping::depth || rows > kMostRows) return;
  const OperandPasses passes(problem, {.any_x_scales = true}, device.features);
  const double most_tokens = problem.weight.microscaled() ? 16 : 32;
  const auto tokens = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp(rows, 8.0, most_tokens))));
  for (const Team& team : kTeams) add_team(team, tokens, passes, problem, device, candidates);
  if (tokens != kGeneralTokens) add_team(kGeneralTeam, kGeneralTokens, passes, problem, device, candidates);
}

}  // namespace warpfit::ops::mma
