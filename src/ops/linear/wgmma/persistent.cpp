#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/gemm/persistent/config.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/tensor_map.hpp"
#include "ops/linear/wgmma/estimate.hpp"
#include "ops/linear/wgmma/gemm.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::wgmma {
namespace {

using kernels::ceil_div;
using kernels::PersistentConfig;
using kernels::Store;
using kernels::Teamwork;

std::string literal(const PersistentConfig& c) {
  return fmt::format(
      "{{.input = {}, .teamwork = Teamwork({}), .group_rows = {}, .row_groups = {}, .width = {}, .cluster_rows = {}, "
      ".cluster_columns = {}, .stages = {}, .x_transposed = {}, .weight_transposed = {}, "
      ".weight_scale = {}, .scales_columns = {}, .store = Store({}), "
      ".chunk_buffers = {}, .deferred_store = {}, .paired_residual = {}, .holds_residual = {}, .epilogue = {}, "
      ".rotated_head = {}, "
      ".by_depth = {}}}",
      ops::literal(c.input), static_cast<int>(c.teamwork), c.group_rows, c.row_groups, c.width, c.cluster_rows,
      c.cluster_columns, c.stages, c.x_transposed, c.weight_transposed, ops::literal(c.weight_scale), c.scales_columns,
      static_cast<int>(c.store), c.chunk_buffers, c.deferred_store, c.paired_residual, c.holds_residual,
      ops::literal(c.epilogue), c.rotated_head, c.by_depth);
}

class PersistentCandidate final : public GemmCandidate {
 public:
  PersistentCandidate(const OperandPasses& passes, const PersistentConfig& config, const LinearProblem& problem,
                      const Device& device)
      : GemmCandidate(passes),
        config_(config),
        clusters_(resident_clusters(device, config.cluster(), 1)),
        estimated_us_(passes.estimated_us(device) + estimate_us(config, problem, device)) {}

  [[nodiscard]] planning::Summary summary() const override {
    const PersistentConfig& c = config_;
    return {.config = fmt::format("persistent {}x{}{}, cluster {}x{}, {} stages{}{}", c.height(), c.width,
                                  c.teamwork == Teamwork::tiles ? " ping-pong" : "", c.cluster_rows, c.cluster_columns,
                                  c.stages, c.rotated_head > 0 ? ", rotating" : "", passes().description()),
            .estimated_us = estimated_us_,
            .shared_bytes = c.shared_bytes(),
            .threads = c.threads()};
  }

 private:
  [[nodiscard]] jit::Source gemm_source() const override {
    const PersistentConfig& c = config_;
    const std::string_view grouped = c.by_depth ? "Depth" : "Grouped";
    const std::string_view schedule = c.epilogue.grouped ? grouped : "Dense";
    return source_of(
        {.entry = "warpfit_persistent_gemm",
         .header = "kernels/gemm/persistent/kernel.cuh",
         .definitions = define_wgmma({c.input, c.mma_width(), false, c.x_transposed, c.weight_transposed}) +
                        fmt::format("constexpr PersistentConfig kConfig{};", literal(c)),
         .kernel = fmt::format("PersistentGemm<kConfig, Mma, {}Schedule<kConfig>>", schedule),
         .params = "PersistentParams",
         .threads = c.threads(),
         .instructions = {"wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol.wait"}});
  }

  void launch_gemm(const LinearCall& call, const jit::Kernel& kernel, Stream stream) const override {
    const PersistentConfig& c = config_;
    const int rows = c.height() * c.cluster_rows;
    const int k_blocks = ceil_div(static_cast<int>(call.x.values.columns), c.depth());
    kernels::PersistentParams params{
        .x = operand_maps(call.x.values, c.x_tile(), call),
        .weight = operand_maps(call.weight.values, c.weight_tile(), call),
        .epilogue = epilogue_params(call),
        .weight_rows = view_of(call.weight.values),
        .weight_scales = scales_of(call.weight),
        .raster = raster_of(typical_out(call), rows, c.out_width() * c.cluster_columns,
                            static_cast<double>(c.width * c.cluster_columns) / rows, clusters_),
        .depth = static_cast<int>(call.x.values.columns),
        .k_blocks = k_blocks,
        .prefetch_blocks = std::min(k_blocks, 2),
        .groups = call.groups};
    if (c.is_fp8()) params.x_scales = map_for(call, transposed(call.x.scales), 1, c.x_scale_rows());
    if (c.rotated_head > 0) {
      params.angles[0] = view_of(call.rotation->cos);
      params.angles[1] = view_of(call.rotation->sin);
      params.rotated_columns = static_cast<int>(call.rotation->columns);
    }
    if (c.store == Store::boxes) {
      const int tail = c.out_width() % kernels::kChunkColumns;
      params.out = map_for(call, call.out, kernels::kChunkRows, kernels::kChunkColumns);
      if (tail != 0) params.out_tail = map_for(call, call.out, kernels::kChunkRows, tail);
    }
    const std::int64_t tiles = most_row_tiles(call, rows) * params.raster.columns;
    const auto clusters = static_cast<unsigned>(std::min<std::int64_t>(clusters_, tiles));
    kernel.launch({.grid = {clusters * c.cluster(), 1, 1},
                   .threads = c.threads(),
                   .shared_bytes = c.shared_bytes(),
                   .cluster = c.cluster(),
                   .dependent = true},
                  &params, stream);
  }

  PersistentConfig config_;
  int clusters_;
  double estimated_us_;
};

constexpr int kLargestBox = 256;

struct Tile {
  Teamwork teamwork;
  int group_rows;
  int width;
  int row_groups = 2;
};

constexpr std::array<Tile, 25> kTiles{{
    {Teamwork::rows, 64, 256},    {Teamwork::rows, 128, 128},   {Teamwork::tiles, 128, 192},
    {Teamwork::tiles, 128, 128},  {Teamwork::tiles, 192, 96},   {Teamwork::tiles, 192, 80},
    {Teamwork::tiles, 192, 64},   {Teamwork::tiles, 64, 256},   {Teamwork::tiles, 64, 176},
    {Teamwork::rows, 64, 208},    {Teamwork::rows, 128, 144},   {Teamwork::rows, 64, 192},
    {Teamwork::rows, 64, 160},    {Teamwork::rows, 64, 128},    {Teamwork::rows, 64, 96},
    {Teamwork::rows, 64, 64},     {Teamwork::none, 64, 128},    {Teamwork::none, 64, 96},
    {Teamwork::none, 64, 64},     {Teamwork::none, 64, 48},     {Teamwork::none, 64, 32},
    {Teamwork::rows, 64, 224},    {Teamwork::rows, 64, 192, 3}, {Teamwork::rows, 64, 160, 3},
    {Teamwork::rows, 64, 128, 3},
}};

bool is_paired(const Layout& layout, const LinearProblem& problem) {
  return layout.order == Order::row_major && layout.alignment >= 2 * size_of(layout.dtype) &&
         out_columns(problem) % 2 == 0;
}

Store store_for(const LinearProblem& problem) {
  const Layout& out = problem.out;
  if (out.dtype == DType::fp32) return is_paired(out, problem) ? Store::pairs : Store::elements;
  if (out.order != Order::row_major) return Store::elements;
  // Rows end on 16 bytes too, so that no copy has to stop inside one of its units.
  return out.alignment == kTensorMapAlignment && out_columns(problem) % 8 == 0 ? Store::boxes : Store::rows;
}

/// All that the operands settle, whatever the tile.
PersistentConfig base_config(const LinearProblem& problem, const OperandPasses& passes) {
  return {.input = type_of(problem.weight.values.dtype),
          .x_transposed = passes.x_transposed(),
          .weight_transposed = passes.weight_transposed(),
          .weight_scale = type_of(problem.weight.scale_dtype),
          .scales_columns = problem.weight.scaling == Scaling::per_row,
          .store = store_for(problem),
          .paired_residual = problem.residual && is_paired(*problem.residual, problem),
          .rotated_head = problem.rotation ? static_cast<int>(problem.rotation->head_size) : 0,
          .by_depth = problem.grouping == Grouping::depth};
}

/// A third consumer leaves each a third fewer registers.
bool has_most_sums(const PersistentConfig& c) {
  return c.group_rows * c.width > (c.consumers() == 3 ? 64 : 128) * kernels::kWarpgroup;
}

/// A tile has whole heads, and their angles wait in registers beside the sums.
bool can_rotate(const PersistentConfig& c, const RotationProblem& rotation) {
  constexpr int kMostWords = 192;
  if (c.epilogue.has_bias && c.width > 192) return false;  // It also holds the last tile, and would spill.
  const Layout& angles = rotation.angles;
  const int sums = c.group_rows * (c.width + (c.is_fp8() ? c.mma_width() : 0)) / kernels::kWarpgroup;
  return angles.dtype == DType::fp32 && angles.order == Order::row_major && angles.alignment >= 8 &&
         c.store == Store::boxes && c.rotated_head % kernels::kChunkColumns == 0 && c.width % c.rotated_head == 0 &&
         sums + c.angle_words() <= kMostWords;
}

bool suits(const PersistentConfig& c, const LinearProblem& problem) {
  if (c.out_width() % (c.weight_transposed ? kernels::kMmaRows : 16) != 0) return false;
  if (problem.rotation && !can_rotate(c, *problem.rotation)) return false;
  if (c.teamwork == Teamwork::tiles && c.is_fp8()) return false;
  if (c.consumers() == 3 && (c.is_fp8() || c.by_rows() || problem.rotation)) return false;
  if (c.is_fp8() && (c.mma_width() % 16 != 0 || c.x_scale_rows() > kLargestBox)) return false;
  // These heights are there for row counts that 128 pads badly.
  if (c.teamwork == Teamwork::tiles && c.group_rows != 128 &&
      c.group_rows * likely_row_tiles(problem, c.group_rows) >= 128 * likely_row_tiles(problem, 128))
    return false;
  // The most sums leave no registers for a second set, a residual, both halves' biases, or addressing each element.
  if (has_most_sums(c) && (c.is_fp8() || problem.residual || (problem.gated && problem.bias) || !c.stages_output())) {
    return false;
  }
  // The second half's spans must not straddle blocks of scales either.
  return !problem.gated || problem.interleaved || problem.weight.scaling != Scaling::block_128x128 ||
         out_columns(problem) % c.scale_span() == 0;
}

/// Holding a finished tile or a residual takes registers that FP8 sums would need.
bool can_hold_tile(const PersistentConfig& c) { return c.store == Store::boxes && !c.is_fp8() && !has_most_sums(c); }

bool can_hold_residual(const PersistentConfig& c) {
  return can_hold_tile(c) && c.paired_residual && c.epilogue.residual != kernels::Type::fp32 &&
         c.epilogue.activation == kernels::Activation::none;
}

bool can_defer_store(const PersistentConfig& c) {
  return can_hold_tile(c) && c.teamwork == Teamwork::rows && (c.holds_residual || !c.epilogue.has_residual);
}

bool fit(PersistentConfig& c, const LinearProblem& problem, const Device& device) {
  constexpr int kMostStages = 16;
  constexpr int kFewestStages = 4;
  c.holds_residual = can_hold_residual(c);
  c.deferred_store = can_defer_store(c) && c.height() * c.width >= 128 * 128 && problem.k >= c.chunks() * c.depth();
  // A wide tile's chunks leave far enough apart for one buffer, which may make room for another stage.
  c.chunk_buffers = c.height() * c.width > 128 * 160 || c.deferred_store ? 1 : 2;
  if (!fit_stages(c, kFewestStages, kMostStages, device.shared_bytes_per_block)) return false;
  if (c.teamwork == Teamwork::blocks) c.stages -= c.stages % 2;
  return true;
}

}  // namespace

void add_persistent_candidates(const LinearProblem& given, const Device& device,
                               planning::Candidates<LinearCall>& candidates) {
  // Decoding a microscaled weight first pays with many rows, but all the experts' would take too much memory.
  constexpr std::int64_t kMostDecodedValues = std::int64_t{1} << 28;
  const OperandPasses passes(
      given,
      {.transposed_x = !divides_rows(given.grouping),
       .transposed_weight = halves_are_aligned(given),
       .partial_vectors = true,
       .decoded_weight = rows_per_weight(given) > 128 && given.groups * given.n <= kMostDecodedValues / given.k},
      device.features);
  const LinearProblem& problem = given.weight.microscaled() ? passes.problem() : given;
  const bool fp8 = problem.weight.quantized();
  // Its boxes would be mostly rows that are filled in, which is slow.
  if (divides_rows(problem.grouping) && problem.m < kernels::kMmaRows) return;
  // Decoding the weight, and scaling each of its rows along K, are cheap only with the weight on wgmma's left.
  if (fp8 && !problem.x.quantized() && !problem.quantize_input) return;
  if (problem.weight.scaling == Scaling::block_1x128) return;
  if (problem.weight.microscaled() || (fp8 && rows_per_weight(problem) <= kMostRowsToRoundInside)) return;

  for (const Tile& tile : kTiles) {
    PersistentConfig c = base_config(problem, passes);
    c.epilogue = epilogue_config(given);
    c.teamwork = fp8 && tile.teamwork == Teamwork::none ? Teamwork::blocks : tile.teamwork;
    c.group_rows = tile.group_rows;
    c.row_groups = tile.row_groups;
    c.width = tile.width;
    if (!suits(c, problem) || !fit(c, problem, device)) continue;
    for (const auto& [rows, columns] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}}) {
      if ((rows > 1 && rows_per_weight(problem) <= c.height()) || (columns > 1 && problem.n <= c.width)) continue;
      c.cluster_rows = rows;
      c.cluster_columns = columns;
      candidates.push_back(std::make_shared<PersistentCandidate>(passes, c, problem, device));
    }
  }
}

}  // namespace warpfit::ops::wgmma
