#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "kernels/gemm/split/config.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/wgmma/estimate.hpp"
#include "ops/linear/wgmma/gemm.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::wgmma {
namespace {

using kernels::ceil_div;
using kernels::Product;
using kernels::SplitConfig;

std::string literal(const SplitConfig& c) {
  return fmt::format(
      "{{.product = Product({}), .x = {}, .consumers = {}, .tokens = {}, .stages = {}, .blocks_per_sm = {}, "
      ".x_transposed = {}, .weight_transposed = {}, .x_scale = {}, .weight_scale = {}, .epilogue = {}}}",
      static_cast<int>(c.product), ops::literal(c.x), c.consumers, c.tokens, c.stages, c.blocks_per_sm, c.x_transposed,
      c.weight_transposed, ops::literal(c.x_scale), ops::literal(c.weight_scale), ops::literal(c.epilogue));
}

class SplitCandidate final : public GemmCandidate {
 public:
  SplitCandidate(const OperandPasses& passes, const SplitConfig& config, int splits, const LinearProblem& problem,
                 const Device& device)
      : GemmCandidate(passes),
        config_(config),
        splits_(splits),
        clusters_(resident_clusters(device, splits, config.blocks_per_sm)),
        estimated_us_(passes.estimated_us(device) + estimate_us(config, splits, problem, device)) {}

  [[nodiscard]] planning::Summary summary() const override {
    const SplitConfig& c = config_;
    return {.config = fmt::format("split {}x{}, K in {}, {} stages{}", c.tokens, c.width(), splits_, c.stages,
                                  passes().description()),
            .estimated_us = estimated_us_,
            .shared_bytes = c.shared_bytes(),
            .threads = c.threads()};
  }

 private:
  [[nodiscard]] jit::Source gemm_source() const override {
    const SplitConfig& c = config_;
    const WgmmaShape shape{.input = c.scales_tokens() ? kernels::Type::e4m3 : c.x,
                           .width = c.tokens,
                           .left_in_registers = c.product == Product::decoded,
                           .left_transposed = c.weight_transposed,
                           .right_transposed = c.x_transposed};
    return source_of({.entry = "warpfit_split_gemm",
                      .header = "kernels/gemm/split/kernel.cuh",
                      .definitions = define_wgmma(shape) + fmt::format("constexpr SplitConfig kConfig{};", literal(c)),
                      .kernel = "SplitGemm<kConfig, Mma>",
                      .params = "SplitParams",
                      .threads = c.threads(),
                      .blocks_per_sm = c.blocks_per_sm,
                      .instructions = {"wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol.wait"}});
  }

  void launch_gemm(const LinearCall& call, const jit::Kernel& kernel, Stream stream) const override {
    const SplitConfig& c = config_;
    const int k_blocks = ceil_div(static_cast<int>(call.x.values.columns), c.depth());
    const kernels::SplitParams params{
        .x = operand_maps(call.x.values, c.x_tile()),
        .weight = operand_maps(call.weight.values, c.weight_tile()),
        .epilogue = epilogue_params(call),
        .x_scales = scales_of(call.x),
        .weight_scales = scales_of(call.weight),
        .raster = raster_of(call.out, c.tokens, c.out_width(),
                            static_cast<double>(c.width()) / (c.tokens * c.x_tiles()), clusters_),
        .k_blocks = k_blocks,
        .splits = splits_,
        .patches_per_block = ceil_div(c.patches(), splits_),
        .prefetch_blocks = std::clamp(k_blocks / splits_ / 4, 3, 8),
        .weight_rows = view_of(call.weight.values)};
    kernel.launch({.grid = {params.raster.rows * params.raster.columns * splits_, 1, 1},
                   .threads = c.threads(),
                   .shared_bytes = c.shared_bytes(),
                   .cluster = splits_,
                   .dependent = true},
                  &params, stream);
  }

  SplitConfig config_;
  int splits_;
  int clusters_;
  double estimated_us_;
};

Product product_for(const LinearProblem& problem, const OperandPasses& passes) {
  if (!problem.weight.quantized()) return Product::plain;
  if (passes.x_dtype() == DType::e4m3) return Product::fp8;
  return problem.quantize_input ? Product::rounded : Product::decoded;
}

/// Each of an SM's four schedulers has 512 registers a lane for the warps that it holds.
bool has_registers(const SplitConfig& c) {
  if (c.moves_registers()) return c.blocks_per_sm == 1;
  constexpr int kPerScheduler = 512;
  constexpr int kForAddresses = 24;
  const int warps = ceil_div(c.threads() / kernels::kWarp * c.blocks_per_sm, 4);
  const int sums = c.product == Product::plain ? c.tokens / 2 : c.tokens;
  const int fragments = c.product == Product::decoded ? 32 : 0;
  return sums + fragments + kForAddresses <= kPerScheduler / warps / 8 * 8;
}

/// Prefers half an SM: the next kernel's blocks can then get ready, and prefetch, while these finish.
bool fit(SplitConfig& c, const Device& device) {
  constexpr int kMostStages = 12;
  constexpr int kFewestStages = 4;
  for (const int blocks_per_sm : {2, 1}) {
    c.blocks_per_sm = blocks_per_sm;
    if (has_registers(c) && fit_stages(c, kFewestStages, kMostStages, shared_bytes_for(device, blocks_per_sm)))
      return true;
  }
  return false;
}

void add_each_split(const OperandPasses& passes, const SplitConfig& c, const LinearProblem& problem,
                    const Device& device, planning::Candidates<LinearCall>& candidates) {
  const std::int64_t tiles = divide_up(problem.m, c.tokens) * divide_up(out_columns(problem), c.out_width());
  const std::int64_t most_splits = std::min<std::int64_t>(kernels::kMaxSplits, divide_up(problem.k, c.depth()));
  for (int splits = 1; splits <= most_splits; ++splits) {
    if (splits > 1 && tiles > resident_clusters(device, splits, 2)) break;
    candidates.push_back(std::make_shared<SplitCandidate>(passes, c, splits, problem, device));
  }
}

}  // namespace

void add_split_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates) {
  const int most_tokens = static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(problem.m, 8, 128)));
  for (int tokens = most_tokens; tokens >= std::min(most_tokens, 32); tokens /= 2) {
    for (const int consumers : {1, 2, 3, 4}) {
      const int out_width = consumers * kernels::kMmaRows / (problem.gated ? 2 : 1);
      const OperandPasses passes(
          problem,
          {.transposed_x = tokens % kernels::kMmaRows == 0,
           .transposed_weight = halves_are_aligned(problem) && out_width % kernels::kMmaRows == 0,
           .rounds_x = problem.m <= kMostRowsToRoundInside,
           .any_x_scales = true,
           .partial_vectors = true},
          device.features);
      SplitConfig c{.product = product_for(problem, passes),
                    .x = type_of(passes.x_dtype()),
                    .consumers = consumers,
                    .tokens = tokens,
                    .x_transposed = passes.x_transposed(),
                    .weight_transposed = passes.weight_transposed(),
                    .x_scale = type_of(problem.x.scale_dtype),
                    .weight_scale = type_of(problem.weight.scale_dtype),
                    .epilogue = epilogue_config(problem)};
      if (fit(c, device)) add_each_split(passes, c, problem, device, candidates);
    }
  }
}

}  // namespace warpfit::ops::wgmma
