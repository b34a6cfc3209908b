#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <span>

#include "ops/linear/mma/estimate.hpp"
#include "ops/linear/mma/gemm.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::MmaProduct;
using kernels::TiledConfig;

/// What a tile asks of the chip.
enum class Needs : std::uint8_t {
  nothing,
  load_matrix,  ///< The first tensor cores' fragments would spill.
  async_copy,   ///< A stage held in registers would spill.
};

struct Tile {
  int tokens;
  int width;
  int depth;
  int warp_tokens;
  int warp_width;
  int stages;  ///< With asynchronous copies. Without, there are two.
  int blocks_per_sm;
  Needs needs;
  bool general = false;
};

constexpr auto kPlainTiles = std::to_array<Tile>({
    {128, 256, 32, 64, 64, 4, 1, Needs::load_matrix},
    {128, 256, 64, 64, 64, 3, 1, Needs::async_copy},
    {128, 128, 64, 64, 64, 3, 2, Needs::async_copy},
    {128, 128, 32, 64, 64, 3, 2, Needs::async_copy},
    {128, 128, 64, 64, 32, 3, 1, Needs::nothing},
    {64, 128, 64, 64, 32, 3, 2, Needs::nothing, true},
    {64, 64, 64, 32, 32, 4, 3, Needs::nothing},
    {32, 64, 64, 16, 32, 6, 3, Needs::nothing},
});

constexpr auto kScaledTiles = std::to_array<Tile>({
    {128, 128, 128, 64, 32, 3, 1, Needs::async_copy},
    {128, 128, 64, 64, 32, 4, 1, Needs::load_matrix},
    {64, 128, 64, 64, 32, 3, 2, Needs::async_copy},
    {64, 64, 64, 32, 32, 4, 2, Needs::nothing, true},
});

/// For chips that cannot run the streaming kernel.
constexpr Tile kFewTokens{16, 64, 64, 16, 16, 2, 4, Needs::nothing};

std::string literal(const TiledConfig& c) {
  return fmt::format(
      "{{.product = {}, .tokens = {}, .width = {}, .depth = {}, .warp_tokens = {}, .warp_width = {}, .stages = {}, "
      ".x_transposed = {}, .weight_transposed = {}, .direct = {}, .epilogue = {}}}",
      mma::literal(c.product), c.tokens, c.width, c.depth, c.warp_tokens, c.warp_width, c.stages, c.x_transposed,
      c.weight_transposed, c.direct, ops::literal(c.epilogue));
}

/// A `general` kernel has nothing of the call compiled in but its operands' types.
void add_tile(const Tile& tile, bool general, const LinearProblem& problem, const Device& device,
              planning::Candidates<LinearCall>& candidates) {
  // Only an asynchronous copy can stop inside a vector, as a transposed operand's lines may.
  const bool transposes = device.features.has(Feature::async_copy) && !general;
  const OperandPasses passes(problem,
                             {.transposed_x = transposes,
                              .transposed_weight = transposes && halves_are_aligned(problem),
                              .any_x_scales = true},
                             device.features);
  const MmaProduct product = product_of(problem, passes, device);
  if (tile.needs == Needs::async_copy && !product.has.async_copy) return;
  if (tile.needs == Needs::load_matrix && !product.has.load_matrix) return;
  const bool direct =
      !general && has_whole_runs(problem, device) && product.has.load_matrix && !passes.weight_transposed();
  const TiledConfig c{.product = product,
                      .tokens = tile.tokens,
                      .width = tile.width,
                      .depth = tile.depth,
                      .warp_tokens = tile.warp_tokens,
                      .warp_width = tile.warp_width,
                      .stages = product.has.async_copy ? tile.stages : 2,
                      .x_transposed = passes.x_transposed(),
                      .weight_transposed = passes.weight_transposed(),
                      .direct = direct,
                      .epilogue = direct ? epilogue_config(problem) : kernels::EpilogueConfig{}};
  if (c.shared_bytes() > device.shared_bytes_per_block) return;
  const planning::Summary summary{
      .config = fmt::format("tiled {}x{}x{}, {} warps, {} stages{}", c.tokens, c.width, c.depth, c.warps(), c.stages,
                            general ? ", general" : ""),
      .estimated_us = estimate_us(c, resident_blocks(tile.blocks_per_sm, c.shared_bytes(), device), problem, device),
      .shared_bytes = c.shared_bytes(),
      .threads = c.threads(),
      .general = general};
  candidates.push_back(candidate_for({.product = product,
                                      .name = "tiled",
                                      .config = literal(c),
                                      .tokens = c.tokens,
                                      .width = c.width,
                                      .blocks_per_sm = tile.blocks_per_sm,
                                      .walks_tiles = true,
                                      .summary = summary},
                                     passes, problem, device));
}

}  // namespace

void add_tiled_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates) {
  for (const Tile& tile : problem.weight.quantized() ? std::span<const Tile>(kScaledTiles) : kPlainTiles) {
    add_tile(tile, false, problem, device, candidates);
    if (tile.general) add_tile(tile, true, problem, device, candidates);
  }
  if (!device.features.has(Feature::load_matrix)) add_tile(kFewTokens, true, problem, device, candidates);
}

}  // namespace warpfit::ops::mma
