#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/gemm/persistent/config.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/tensor_map.hpp"
#include "ops/kernel_types.hpp"
#include "ops/linear/wgmma/estimate.hpp"
#include "ops/linear/wgmma/gemm.hpp"

namespace warpfit::ops::wgmma {
namespace {

using kernels::ceil_div;
using kernels::PersistentConfig;
using kernels::Store;

std::string literal(const PersistentConfig& c) {
  return fmt::format(
      "{{.input = {}, .consumers = {}, .group_rows = {}, .width = {}, .ping_pong = {}, .cluster_rows = {}, "
      ".cluster_columns = {}, .stages = {}, .blocks_per_sm = {}, .x_transposed = {}, .weight_transposed = {}, "
      ".x_scale = {}, .weight_scale = {}, .scales_columns = {}, .x_in_registers = {}, .store = Store({}), "
      ".chunk_buffers = {}, .deferred_store = {}, .paired_residual = {}, .epilogue = {}}}",
      ops::literal(c.input), c.consumers, c.group_rows, c.width, c.ping_pong, c.cluster_rows, c.cluster_columns,
      c.stages, c.blocks_per_sm, c.x_transposed, c.weight_transposed, ops::literal(c.x_scale),
      ops::literal(c.weight_scale), c.scales_columns, c.x_in_registers, static_cast<int>(c.store), c.chunk_buffers,
      c.deferred_store, c.paired_residual, wgmma::literal(c.epilogue));
}

class PersistentCandidate final : public GemmCandidate {
 public:
  PersistentCandidate(const OperandPasses& passes, const PersistentConfig& config, const LinearProblem& problem,
                      const Device& device)
      : GemmCandidate(passes),
        config_(config),
        clusters_(std::max(1, device.sms * config.blocks_per_sm / config.cluster())),
        estimated_us_(passes.estimated_us(device) + estimate_us(config, problem, device)) {}

  [[nodiscard]] planning::Summary summary() const override {
    const PersistentConfig& c = config_;
    return {.config = fmt::format("persistent {}x{}{}, {} consumers, cluster {}x{}, {} stages{}{}{} b{}{}", c.height(), c.width,
                                  c.ping_pong ? " ping-pong" : "", c.consumers, c.cluster_rows, c.cluster_columns, c.stages,
                                  c.deferred_store ? " deferred" : "", c.x_in_registers ? " rs" : "", c.blocks_per_sm > 1 ? " half" : "", c.chunk_buffers,
                                  passes().description()),
            .estimated_us = estimated_us_,
            .shared_bytes = c.shared_bytes(),
            .threads = c.threads()};
  }

 private:
  [[nodiscard]] jit::Source gemm_source() const override {
    const PersistentConfig& c = config_;
    return source_of({.entry = "warpfit_persistent_gemm",
                      .header = "kernels/gemm/persistent/kernel.cuh",
                      .definitions = define_wgmma({c.input, c.mma_width(), c.x_in_registers, c.x_transposed,
                                                   c.weight_transposed}) +
                                     fmt::format("constexpr PersistentConfig kConfig{};", literal(c)),
                      .kernel = "PersistentGemm<kConfig, Mma>",
                      .params = "PersistentParams",
                      .threads = c.threads(),
                      .blocks_per_sm = c.blocks_per_sm,
                      .instructions = {"wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol.wait"}});
  }

  void launch_gemm(const LinearCall& call, const jit::Kernel& kernel, Stream stream) const override {
    const PersistentConfig& c = config_;
    const int rows = c.height() * c.cluster_rows;
    const int k_blocks = ceil_div(static_cast<int>(call.x.values.columns), c.depth());
    kernels::PersistentParams params{
        .x = operand_map(call.x.values, c.x_tile()),
        .weight = operand_map(call.weight.values, c.weight_tile()),
        .epilogue = epilogue_params(call),
        .x_scales = scales_of(call.x),
        .weight_scales = scales_of(call.weight),
        .raster = raster_of(call.out, rows, c.out_width() * c.cluster_columns,
                            static_cast<double>(c.width * c.cluster_columns) / rows, clusters_),
        .k_blocks = k_blocks,
        .prefetch_blocks = std::min(k_blocks, tweak("WF_PREFETCH", c.stages))};
    if (c.store == Store::boxes) {
      const int tail = c.out_width() % kernels::kChunkColumns;
      params.out = tensor_map(call.out, kernels::kChunkRows, kernels::kChunkColumns);
      if (tail != 0) params.out_tail = tensor_map(call.out, kernels::kChunkRows, tail);
    }
    const unsigned clusters = std::min<unsigned>(clusters_, params.raster.rows * params.raster.columns);
    kernel.launch({.grid = {clusters * c.cluster(), 1, 1},
                   .threads = c.threads(),
                   .shared_bytes = c.shared_bytes(),
                   .cluster = c.cluster(),
                   .dependent = tweak("WF_PDL", 1) != 0},
                  &params, stream);
  }

  PersistentConfig config_;
  int clusters_;
  double estimated_us_;
};

struct Tile {
  int consumers;
  int group_rows;
  int width;
  bool ping_pong = false;
  int blocks_per_sm = 1;
};

constexpr std::array kPlainTiles{
    Tile{2, 64, 256}, Tile{2, 128, 128}, Tile{2, 128, 192}, Tile{2, 128, 160}, Tile{2, 64, 224}, Tile{2, 64, 192}, Tile{2, 64, 160}, Tile{2, 64, 128},
    Tile{2, 64, 96}, Tile{2, 64, 80}, Tile{2, 64, 64}, Tile{2, 64, 32}, Tile{3, 64, 192},
    Tile{2, 128, 128, true}, Tile{2, 128, 192, true}, Tile{2, 128, 160, true}, Tile{2, 64, 256, true}, Tile{2, 64, 128, true},
    Tile{1, 64, 144}, Tile{1, 64, 128}, Tile{1, 64, 96}, Tile{1, 64, 64}, Tile{1, 64, 32},
    Tile{1, 64, 144, false, 2}, Tile{1, 64, 128, false, 2}, Tile{1, 64, 64, false, 2}, Tile{2, 64, 80, false, 2}, Tile{2, 64, 64, false, 2},
};
constexpr std::array kFp8Tiles{
    Tile{2, 64, 256}, Tile{2, 128, 128}, Tile{2, 64, 192}, Tile{2, 64, 160}, Tile{2, 64, 128}, Tile{3, 64, 128}, Tile{2, 64, 96},
    Tile{2, 64, 64},  Tile{2, 64, 32}, Tile{1, 64, 128},  Tile{1, 64, 64}, Tile{1, 64, 32},
};

bool is_paired(const Layout& layout, const LinearProblem& problem) {
  return layout.order == Order::row_major && layout.alignment >= 2 * size_of(layout.dtype) && out_columns(problem) % 2 == 0;
}

Store store_for(const LinearProblem& problem) {
  const Layout& out = problem.out;
  if (out.dtype == DType::fp32) return is_paired(out, problem) ? Store::pairs : Store::elements;
  if (out.order != Order::row_major) return Store::elements;
  return out.alignment == kTensorMapAlignment ? Store::boxes : Store::rows;
}

/// All that the problem settles, whatever the tile.
PersistentConfig base_config(const LinearProblem& problem, const OperandPasses& passes) {
  return {.input = type_of(problem.weight.values.dtype),
          .x_transposed = passes.x_transposed(),
          .weight_transposed = passes.weight_transposed(),
          .x_scale = type_of(passes.x_scale_dtype()),
          .weight_scale = type_of(problem.weight.scale_dtype),
          .scales_columns = problem.weight.scaling == Scaling::per_row,
          .store = store_for(problem),
          .paired_residual = problem.residual && is_paired(*problem.residual, problem),
          .epilogue = epilogue_config(problem)};
}

bool suits(const PersistentConfig& c, const LinearProblem& problem) {
  if (c.out_width() % (c.weight_transposed ? kernels::kMmaRows : 16) != 0) return false;
  // The second half's spans must not straddle blocks of scales either.
  return !problem.gated || problem.weight.scaling != Scaling::block_128x128 || out_columns(problem) % c.scale_span() == 0;
}

/// As many stages as fit, up to a depth past which they no longer help.
bool fit_stages(PersistentConfig& c, const Device& device) {
  constexpr int kMostStages = 8;
  constexpr int kFewestStages = 3;
  c.stages = kMostStages;
  while (c.stages >= kFewestStages && c.shared_bytes() > shared_bytes_for(device, c.blocks_per_sm)) --c.stages;
  return c.stages >= kFewestStages;
}

}  // namespace

void add_persistent_candidates(const LinearProblem& problem, const Device& device,
                               planning::Candidates<LinearCall>& candidates) {
  const bool fp8 = problem.weight.quantized();
  // Decoding the weight, and scaling each of its rows along K, are cheap only with the weight on wgmma's left.
  if (fp8 && !problem.x.quantized() && !problem.quantize_input) return;
  if (problem.weight.scaling == Scaling::block_1x128) return;

  const OperandPasses passes(problem, {.transposed_x = true, .transposed_weight = halves_are_aligned(problem)});
  for (const Tile& tile : fp8 ? std::span<const Tile>(kFp8Tiles) : kPlainTiles) {
    PersistentConfig c = base_config(problem, passes);
    c.consumers = tile.consumers;
    c.group_rows = tile.group_rows;
    c.width = tile.width;
    c.ping_pong = tile.ping_pong;
    c.blocks_per_sm = tile.blocks_per_sm;
    if (!suits(c, problem)) continue;
    for (int cluster = 0; cluster < 3; ++cluster) {
      c.cluster_rows = cluster == 1 ? 2 : 1;
      c.cluster_columns = cluster == 2 ? 2 : 1;
      for (int variant = 0; variant < 5; ++variant) {
        const int held = c.group_rows * c.width / 128 + c.group_rows * c.out_width() / 256 + (fp8 ? c.mma_width() / 2 : 0);
        const bool big = c.height() * c.width >= 128 * 128;
        c.chunk_buffers = variant == 1 ? 1 : variant == 2 ? 4 : 2;
        c.deferred_store = variant == 1 && c.stages_output() && !c.ping_pong && held <= (c.consumers == 2 ? 200 : 128);
        c.x_in_registers = variant >= 3;
        if (variant > 0 && !big) continue;
        if (variant >= 3 && !(fp8 && c.width == 256)) continue;
        if (variant == 4) c.chunk_buffers = 4;
        if (!fit_stages(c, device)) continue;
        candidates.push_back(std::make_shared<PersistentCandidate>(passes, c, problem, device));
      }
    }
  }
}

}  // namespace warpfit::ops::wgmma
