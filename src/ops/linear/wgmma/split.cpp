#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "kernels/gemm/split/config.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/wgmma/estimate.hpp"
#include "ops/linear/wgmma/gemm.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::wgmma {
namespace {

using kernels::ceil_div;
using kernels::Product;
using kernels::SplitConfig;

std::string literal(const SplitConfig& c) {
  return fmt::format(
      "{{.product = Product({}), .x = {}, .consumers = {}, .tokens = {}, .stages = {}, .blocks_per_sm = {}, "
      ".x_transposed = {}, .weight_transposed = {}, .x_scale = {}, .weight_scale = {}, .fp4 = {}, "
      ".x_ordered = {}, .scale_runs = {}, .epilogue = {}}}",
      static_cast<int>(c.product), ops::literal(c.x), c.consumers, c.tokens, c.stages, c.blocks_per_sm, c.x_transposed,
      c.weight_transposed, ops::literal(c.x_scale), ops::literal(c.weight_scale), c.fp4, c.x_ordered, c.scale_runs,
      ops::literal(c.epilogue));
}

/// What a block prefetches of a group that it knows early. More would hold up the previous kernel's loads.
constexpr int kEarlyBytes = 16 << 10;
constexpr int kMostStages = 12;
/// Each tile of the weight would order the same x again.
constexpr int kMostTokensToOrderInside = 16;
/// Rounding x takes the same warps from here on, and all of a kernel's forms must have the same.
constexpr int kFewestGroupedTokens = 16;

/// A grouped kernel has narrower forms for groups with fewer rows. They spend the same shared memory on more stages.
std::vector<SplitConfig> forms_of(const SplitConfig& widest) {
  std::vector<SplitConfig> forms{widest};
  while (widest.epilogue.grouped && forms.size() < kernels::kMostTokenCounts &&
         forms.back().tokens > kFewestGroupedTokens) {
    SplitConfig narrower = forms.back();
    narrower.tokens /= 2;
    if (narrower.threads() != widest.threads() || !fit_stages(narrower, 2, kMostStages, widest.shared_bytes())) break;
    forms.push_back(narrower);
  }
  return forms;
}

/// A grouped x that is shorter than a tile is copied whole, with nothing to fill in.
kernels::OperandMaps x_maps(const LinearCall& call, const SplitConfig& c) {
  kernels::TileConfig tile = c.x_tile();
  if (tile.grouped) tile.rows = static_cast<int>(std::min<std::int64_t>(tile.rows, call.out.rows));
  return operand_maps(call.x.values, tile, call);
}

class SplitCandidate final : public GemmCandidate {
 public:
  SplitCandidate(const OperandPasses& passes, const SplitConfig& config, int splits, const LinearProblem& problem,
                 const Device& device)
      : GemmCandidate(passes),
        forms_(forms_of(config)),
        splits_(splits),
        clusters_(resident_clusters(device, splits, config.blocks_per_sm)),
        estimated_us_(passes.estimated_us(device) + estimate_us(config, splits, problem, device)) {}

  [[nodiscard]] planning::Summary summary() const override {
    const SplitConfig& c = forms_.front();
    return {.config = fmt::format("split {}x{}, K in {}, {} stages{}", c.tokens, c.width(), splits_, c.stages,
                                  passes().description()),
            .estimated_us = estimated_us_,
            .shared_bytes = c.shared_bytes(),
            .threads = c.threads()};
  }

 private:
  [[nodiscard]] jit::Source gemm_source() const override {
    std::string definitions;
    std::vector<std::string> kernels;
    for (const SplitConfig& c : forms_) {
      const WgmmaShape shape{.input = c.scales_tokens() ? kernels::Type::e4m3 : c.x,
                             .width = c.tokens,
                             .left_in_registers = c.product == Product::decoded || c.product == Product::microscaled,
                             .left_transposed = c.weight_transposed,
                             .right_transposed = c.x_transposed};
      definitions += define_wgmma(shape, fmt::format("Mma{}", c.tokens)) +
                     fmt::format("constexpr SplitConfig kConfig{}{};\n", c.tokens, literal(c));
      kernels.push_back(fmt::format("SplitGemm<kConfig{0}, Mma{0}>", c.tokens));
    }
    const SplitConfig& c = forms_.front();
    const bool grouped = c.epilogue.grouped;
    return source_of(
        {.entry = "warpfit_split_gemm",
         .header = grouped ? "kernels/gemm/split/grouped.cuh" : "kernels/gemm/split/kernel.cuh",
         .definitions = definitions,
         .kernel = grouped ? fmt::format("GroupedSplitGemm<{}>", fmt::join(kernels, ", ")) : kernels.front(),
         .params = grouped ? "GroupedSplitParams" : "SplitParams",
         .threads = c.threads(),
         .blocks_per_sm = c.blocks_per_sm,
         .instructions = {"wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol.wait"}});
  }

  void launch_gemm(const LinearCall& call, const jit::Kernel& kernel, Stream stream) const override {
    const SplitConfig& c = forms_.front();
    const int k_blocks = ceil_div(static_cast<int>(call.x.values.columns), c.depth());
    kernels::SplitParams params{
        .x = x_maps(call, c),
        .weight = operand_maps(call.weight.values, c.weight_tile(), call),
        .epilogue = epilogue_params(call),
        .x_scales = scales_of(call.x),
        .weight_scales = scales_of(call.weight),
        .raster = raster_of(typical_out(call), c.tokens, c.out_width(),
                            static_cast<double>(c.width()) / (c.tokens * c.x_tiles()), clusters_),
        .k_blocks = k_blocks,
        .splits = splits_,
        .patches_per_block = ceil_div(c.patches(), splits_),
        .prefetch_blocks = std::clamp(k_blocks / splits_ / 4, 3, 8),
        .weight_rows = view_of(call.weight.values),
        .last_scale = static_cast<int>(divide_up(columns_of(call.weight), block_columns(call.weight.scaling))) - 1};
    const std::int64_t most_tiles = most_row_tiles(call, c.tokens) * params.raster.columns;
    const std::int64_t tiles = std::min(most_tiles, usual_tiles(call, params.raster.columns));
    const std::int64_t blocks = tiles * splits_;
    if (most_tiles * splits_ > std::numeric_limits<int>::max())
      throw Error(ErrorKind::unsupported, "the call has over 2^31 tiles");
    const jit::LaunchShape shape{.grid = {static_cast<unsigned>(blocks), 1, 1},
                                 .threads = c.threads(),
                                 .shared_bytes = c.shared_bytes(),
                                 .cluster = splits_,
                                 .dependent = true};
    if (!c.epilogue.grouped) {
      kernel.launch(shape, &params, stream);
      return;
    }
    params.prefetch_blocks = ceil_div(kEarlyBytes, c.weight_tile().bytes());
    kernels::GroupedSplitParams grouped{.split = params,
                                        .x = {params.x},
                                        .groups = call.groups,
                                        .tile_stride = static_cast<kernels::u32>(tiles < most_tiles ? tiles : 0),
                                        .unsorted = call.unsorted};
    for (std::size_t form = 1; form < forms_.size(); ++form) {
      grouped.x[form] = x_maps(call, forms_[form]);
    }
    kernel.launch(shape, &grouped, stream);
  }

  /// Groups seldom fill their capacity, and a block that finds no tile still takes a microsecond or two.
  [[nodiscard]] std::int64_t usual_tiles(const LinearCall& call, std::int64_t columns) const {
    if (call.groups.kind != Grouping::counts) return std::numeric_limits<std::int64_t>::max();
    const std::int64_t down = divide_up(2 * call.expected_rows, forms_.front().tokens);
    return std::max<std::int64_t>(call.groups.count * down * columns, clusters_);
  }

  std::vector<SplitConfig> forms_;
  int splits_;
  int clusters_;
  double estimated_us_;
};

Product product_for(const LinearProblem& problem, const OperandPasses& passes) {
  if (!problem.weight.quantized()) return Product::plain;
  if (problem.weight.microscaled()) return Product::microscaled;
  if (passes.x_dtype() == DType::e4m3) return Product::fp8;
  return problem.quantize_input ? Product::rounded : Product::decoded;
}

/// Each of an SM's four schedulers has 512 registers a lane for the warps that it holds.
bool has_registers(const SplitConfig& c) {
  if (c.moves_registers()) return c.blocks_per_sm == 1;
  constexpr int kPerScheduler = 512;
  const int for_addresses = c.epilogue.grouped && c.tokens == 128 ? 40 : 24;
  const int warps = ceil_div(c.threads() / kernels::kWarp * c.blocks_per_sm, 4);
  const int sums = c.product == Product::plain || c.product == Product::microscaled ? c.tokens / 2 : c.tokens;
  const int fragments = c.product == Product::decoded ? 32 : (c.product == Product::microscaled ? 40 : 0);
  return sums + fragments + for_addresses <= kPerScheduler / warps / 8 * 8;
}

/// Prefers half an SM: the next kernel's blocks can then get ready, and prefetch, while these finish.
bool fit(SplitConfig& c, const Device& device) {
  // The widest form of a grouped kernel is seldom taken, and a stage of FP4 is twice as deep.
  const int fewest_stages = 4 - (c.epilogue.grouped ? 1 : 0) - (c.fp4 ? 1 : 0);
  for (const int blocks_per_sm : {2, 1}) {
    c.blocks_per_sm = blocks_per_sm;
    if (has_registers(c) && fit_stages(c, fewest_stages, kMostStages, shared_bytes_for(device, blocks_per_sm)))
      return true;
  }
  return false;
}

void add_each_split(const OperandPasses& passes, const SplitConfig& c, const LinearProblem& problem,
                    const Device& device, planning::Candidates<LinearCall>& candidates) {
  const double tiles = likely_row_tiles(problem, c.tokens) * count(out_columns(problem), c.out_width());
  const std::int64_t most_splits = std::min<std::int64_t>(kernels::kMaxSplits, divide_up(problem.k, c.depth()));
  for (int splits = 1; splits <= most_splits; ++splits) {
    if (splits > 1 && tiles > resident_clusters(device, splits, 2)) break;
    candidates.push_back(std::make_shared<SplitCandidate>(passes, c, splits, problem, device));
  }
}

}  // namespace

void add_split_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates) {
  const bool grouped = problem.grouping != Grouping::none;
  const bool fp4 = problem.weight.values.dtype == DType::e2m1x2;
  // Some groups have twice the rows that are expected.
  const std::int64_t rows = grouped ? std::min(problem.m, 2 * problem.group_rows) : problem.m;
  const int most_tokens = static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(rows, grouped ? kFewestGroupedTokens : 8, 128)));
  for (int tokens = most_tokens; tokens >= std::min(most_tokens, 32); tokens /= 2) {
    for (const int consumers : {1, 2, 3, 4}) {
      // Groups make many short tiles, and a second block on the SM hides their starts and ends.
      if (grouped && consumers > 2) break;
      const int out_width = consumers * kernels::kMmaRows / (problem.gated ? 2 : 1);
      const OperandPasses passes(
          problem,
          {.transposed_x = !grouped && !problem.weight.microscaled() && tokens % kernels::kMmaRows == 0,
           .transposed_weight = halves_are_aligned(problem) && out_width % kernels::kMmaRows == 0,
           .rounds_x = !problem.weight.microscaled() && rows_per_weight(problem) <= kMostRowsToRoundInside,
           .any_x_scales = true,
           .partial_vectors = true,
           .ordered_x = fp4 && tokens > kMostTokensToOrderInside},
          device.features);
      SplitConfig c{.product = product_for(problem, passes),
                    .x = type_of(passes.x_dtype()),
                    .consumers = consumers,
                    .tokens = tokens,
                    .x_transposed = passes.x_transposed(),
                    .weight_transposed = passes.weight_transposed(),
                    .x_scale = type_of(problem.x.scale_dtype),
                    .weight_scale = type_of(problem.weight.scale_dtype),
                    .fp4 = fp4,
                    .x_ordered = passes.x_ordered(),
                    .epilogue = epilogue_config(problem)};
      c.scale_runs = c.fp4 && problem.weight.scale_alignment >= c.scale_run() &&
                     divide_up(problem.k, block_columns(problem.weight.scaling)) % c.scale_run() == 0;
      // fp16 cannot hold such a scale.
      if (c.product == Product::microscaled && c.weight_scale == kernels::Type::e8m0 && c.x != kernels::Type::bf16)
        continue;
      if (fit(c, device)) add_each_split(passes, c, problem, device, candidates);
    }
  }
}

}  // namespace warpfit::ops::wgmma
