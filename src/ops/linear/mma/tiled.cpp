#include <fmt/format.h>

#include <array>
#include <span>

#include "ops/linear/mma/estimate.hpp"
#include "ops/linear/mma/gemm.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::MmaProduct;
using kernels::TiledConfig;

struct Tile {
  int tokens;
  int width;
  int depth;  ///< Doubled for FP8 tensor cores.
  int warp_tokens;
  int warp_width;
  int stages;  ///< With asynchronous copies. Without, there are two.
  int blocks_per_sm;
  bool holds_a_stage;  ///< Has the registers to do without asynchronous copies.
  bool general = false;
};

constexpr auto kPlainTiles = std::to_array<Tile>({
    {128, 256, 64, 64, 64, 3, 1, false},
    {256, 128, 64, 64, 64, 3, 1, false},
    {128, 256, 32, 64, 64, 4, 1, true},
    {256, 128, 32, 64, 64, 4, 1, true},
    {128, 128, 64, 64, 64, 3, 2, false},
    {128, 128, 32, 64, 64, 3, 2, true, true},
    {128, 128, 64, 64, 32, 3, 1, true},
    {64, 128, 64, 64, 32, 3, 2, true},
    {64, 128, 32, 64, 32, 4, 3, true},
    {64, 64, 64, 32, 32, 4, 3, true},
    {32, 64, 64, 16, 32, 6, 4, true},
});

constexpr auto kScaledTiles = std::to_array<Tile>({
    {128, 128, 64, 64, 32, 3, 1, true},
    {64, 256, 64, 64, 32, 3, 1, true},
    {64, 128, 64, 64, 32, 3, 2, true, true},
    {32, 128, 64, 32, 32, 4, 3, true},
    {64, 64, 64, 32, 32, 4, 3, true},
});

/// For chips that cannot run the streaming kernel.
constexpr Tile kFewTokens{16, 64, 64, 16, 16, 2, 4, true, true};

std::string literal(const TiledConfig& c) {
  return fmt::format(
      "{{.product = {}, .tokens = {}, .width = {}, .depth = {}, .warp_tokens = {}, .warp_width = {}, .stages = {}, "
      ".x_transposed = {}, .weight_transposed = {}}}",
      mma::literal(c.product), c.tokens, c.width, c.depth, c.warp_tokens, c.warp_width, c.stages, c.x_transposed,
      c.weight_transposed);
}

void add_tile(const Tile& tile, const OperandPasses& passes, const LinearProblem& problem, const Device& device,
              planning::Candidates<LinearCall>& candidates) {
  const MmaProduct product = product_of(problem, passes, device);
  if (!product.has.async_copy && !tile.holds_a_stage) return;
  const TiledConfig c{.product = product,
                      .tokens = tile.tokens,
                      .width = tile.width,
                      .depth = product.has.fp8_mma ? 2 * tile.depth : tile.depth,
                      .warp_tokens = tile.warp_tokens,
                      .warp_width = tile.warp_width,
                      .stages = product.has.async_copy ? tile.stages : 2,
                      .x_transposed = passes.x_transposed(),
                      .weight_transposed = passes.weight_transposed()};
  if (c.shared_bytes() > device.shared_bytes_per_block) return;
  const planning::Summary summary{
      .config = fmt::format("tiled {}x{}x{}, {} warps, {} stages", c.tokens, c.width, c.depth, c.warps(), c.stages),
      .estimated_us = estimate_us(c, tile.blocks_per_sm, problem, device),
      .shared_bytes = c.shared_bytes(),
      .threads = c.threads(),
      .general = tile.general && !c.x_transposed && !c.weight_transposed};
  candidates.push_back(candidate_for({.product = product,
                                      .name = "tiled",
                                      .config = literal(c),
                                      .tokens = c.tokens,
                                      .width = c.width,
                                      .blocks_per_sm = tile.blocks_per_sm,
                                      .summary = summary},
                                     passes, device));
}

}  // namespace

void add_tiled_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates) {
  // Only an asynchronous copy can stop inside a vector, as a transposed operand's lines may.
  const bool transposes = device.features.has(Feature::async_copy);
  const OperandPasses passes(problem,
                             {.transposed_x = transposes,
                              .transposed_weight = transposes && halves_are_aligned(problem),
                              .any_x_scales = true},
                             device.features);
  const OperandPasses straightened(problem, {.any_x_scales = true}, device.features);
  for (const Tile& tile : problem.weight.quantized() ? std::span<const Tile>(kScaledTiles) : kPlainTiles) {
    add_tile(tile, passes, problem, device, candidates);
    if (tile.general && (passes.x_transposed() || passes.weight_transposed()))
      add_tile(tile, straightened, problem, device, candidates);
  }
  if (!device.features.has(Feature::load_matrix)) add_tile(kFewTokens, passes, problem, device, candidates);
}

}  // namespace warpfit::ops::mma
