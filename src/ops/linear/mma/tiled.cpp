#include <fmt/format.h>

#include <algorithm>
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
  int held_depth = 0;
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

/// For `SlicedLoop`. These depths are for quantised weights, and stages give way to blocks where shared memory is
/// short.
constexpr auto kSlicedTiles = std::to_array<Tile>({
    {16, 128, 128, 16, 32, 4, 4, Needs::nothing, false, 128},
    {32, 128, 128, 32, 32, 4, 3, Needs::nothing, true, 128},
    {64, 128, 128, 64, 32, 4, 2, Needs::nothing, false, 128},
    {128, 128, 64, 128, 32, 4, 2, Needs::async_copy, false, 64},
    {128, 256, 128, 128, 32, 3, 1, Needs::async_copy, false, 64},
});

std::string literal(const TiledConfig& c) {
  return fmt::format(
      "{{.product = {}, .tokens = {}, .width = {}, .depth = {}, .warp_tokens = {}, .warp_width = {}, .stages = {}, "
      ".held_depth = {}, .x_transposed = {}, .weight_transposed = {}, .direct = {}, .epilogue = {}}}",
      mma::literal(c.product), c.tokens, c.width, c.depth, c.warp_tokens, c.warp_width, c.stages, c.held_depth,
      c.x_transposed, c.weight_transposed, c.direct, ops::literal(c.epilogue));
}

/// A `general` kernel has nothing of the call compiled in but its operands' types.
void add_tile(const Tile& tile, bool general, const LinearProblem& problem, const Device& device,
              planning::Candidates<LinearCall>& candidates) {
  // Only an asynchronous copy can stop inside a vector, as a transposed operand's lines may. A group's rows, or its
  // part of K, may start anywhere, so lines must not run along those.
  const bool by_depth = problem.grouping == Grouping::depth;
  const bool dense = problem.grouping == Grouping::none;
  const bool whole_vectors = !dense && problem.n % kernels::kRun == 0;
  const bool transposes = by_depth || (!general && (device.features.has(Feature::async_copy) || whole_vectors));
  const OperandPasses passes(problem,
                             {.transposed_x = transposes && (dense || by_depth),
                              .transposed_weight = transposes && halves_are_aligned(problem),
                              .any_x_scales = true},
                             device.features);
  const MmaProduct product = product_of(problem, passes, device);
  if (tile.needs == Needs::async_copy && !product.has.async_copy) return;
  if (tile.needs == Needs::load_matrix && !product.has.load_matrix) return;
  const bool direct =
      !general && has_whole_runs(problem, device) && product.has.load_matrix && !passes.weight_transposed();
  TiledConfig c{.product = product,
                .tokens = tile.tokens,
                .width = tile.width,
                .depth = tile.depth,
                .warp_tokens = tile.warp_tokens,
                .warp_width = tile.warp_width,
                .stages = product.has.async_copy ? tile.stages : 2,
                .held_depth = tile.held_depth,
                .x_transposed = passes.x_transposed(),
                .weight_transposed = passes.weight_transposed(),
                .direct = direct,
                .epilogue = direct ? epilogue_config(problem) : kernels::EpilogueConfig{}};
  const int fewest_stages = problem.weight.quantized() ? 2 : 3;
  while (c.held_depth != 0 && c.stages > fewest_stages &&
         c.shared_bytes() > shared_bytes_for(device, tile.blocks_per_sm))
    --c.stages;
  if (c.shared_bytes() > device.shared_bytes_per_block) return;
  const planning::Summary summary{
      .config = fmt::format("{} {}x{}x{}, {} warps, {} stages{}", c.held_depth == 0 ? "tiled" : "sliced", c.tokens,
                            c.width, c.depth, c.warps(), c.stages, general ? ", general" : ""),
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

/// Registers hold the sums, the decoded weights and, without asynchronous copies, a stage.
Tile fitted(Tile tile, const LinearProblem& problem, const Device& device) {
  const bool async = device.features.has(Feature::async_copy);
  const DType weight = problem.weight.values.dtype;
  if (!problem.weight.quantized() || (!async && weight == DType::e4m3 && tile.tokens > 32)) tile.depth = 64;
  if (!async) {
    tile.blocks_per_sm = 2;
    tile.held_depth = device.features.has(Feature::load_matrix) ? 64 : 32;
  }
  if (tile.blocks_per_sm == 4 && problem.weight.scaling == Scaling::block_1x32) tile.held_depth = 64;
  // Sums that are scaled in FP32 need room of their own.
  const bool scales_sums =
      problem.weight.scaling == Scaling::block_1x32 && gemm_x_dtype(problem, device.features) == DType::fp16;
  if (scales_sums && tile.tokens > 64) tile.held_depth = 32;
  tile.held_depth = std::min(tile.held_depth, tile.depth);
  return tile;
}

void add_sliced_tiles(const LinearProblem& problem, const Device& device,
                      planning::Candidates<LinearCall>& candidates) {
  const double rows = std::clamp(rows_to_cover(problem), 8.0, 128.0);
  for (const Tile& listed : kSlicedTiles) {
    const Tile tile = fitted(listed, problem, device);
    if (tile.general) add_tile(tile, true, problem, device, candidates);
    // With more tokens the other loop is quicker, where it can be used.
    const bool wanted = tile.tokens <= 64 || problem.weight.microscaled();
    if (wanted && tile.tokens <= 4 * rows && 2 * tile.tokens >= rows)
      add_tile(tile, false, problem, device, candidates);
  }
}

}  // namespace

void add_tiled_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates) {
  constexpr double kFewRows = 32;
  const bool by_rows = divides_rows(problem.grouping);
  if (by_rows || problem.weight.microscaled()) add_sliced_tiles(problem, device, candidates);
  if (problem.weight.microscaled() || (by_rows && rows_to_cover(problem) <= kFewRows)) return;
  for (const Tile& tile : problem.weight.quantized() ? std::span<const Tile>(kScaledTiles) : kPlainTiles) {
    add_tile(tile, false, problem, device, candidates);
    if (tile.general && !by_rows) add_tile(tile, true, problem, device, candidates);
  }
  if (!device.features.has(Feature::load_matrix) && problem.grouping == Grouping::none)
    add_tile(kFewTokens, true, problem, device, candidates);
}

}  // namespace warpfit::ops::mma
