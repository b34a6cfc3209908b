#include "ops/attention/compiled/tile_map.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "expr/cuda.hpp"
#include "expr/graph.hpp"
#include "kernels/attention/tile_map_params.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

/// Blocks take more lines each, and so share more of their work, as long as there are about this many.
constexpr std::int64_t kEnoughBlocks = 128;
/// Masked tiles cluster along the diagonal, so a few large blocks would write all the bits.
constexpr int kMostLinesWithBits = 4;
constexpr std::int64_t kMostGridRows = 65535;

/// How many lines of how many words a map has. It has only one sequence or head if they are all alike.
struct MapShape {
  bool packed;
  std::int64_t heads;
  std::int64_t sequences;
  std::int64_t lines;
  std::int64_t words;
  std::int64_t outers;
  std::int64_t inners;

  MapShape(const AttentionCall& call, const kernels::Tiling& tiling)
      : packed(tiling.keys_outside ? call.kv_offsets.has_value() : call.q_offsets.has_value()) {
    const auto varies = [&](int axis, expr::Op input) {
      const expr::Graph* graph = call.mask_mod ? &call.mask_mod->structure().graph() : nullptr;
      return (call.mask && call.mask->dtype == DType::boolean && call.mask->strides.at(axis) != 0) ||
             (call.blocks && call.blocks->strides.at(axis) != 0) ||
             (graph && (graph->nodes[graph->result].inputs & expr::bit_of(input)) != 0);
    };
    const bool ragged = call.q_offsets || call.kv_offsets || call.kv_lengths;
    heads = varies(1, expr::Op::head) ? call.q.heads() : 1;
    sequences = !packed && (ragged || varies(0, expr::Op::batch)) ? call.sequences : 1;
    outers = tiling.keys_outside ? call.kv_capacity() : call.q.rows();
    inners = tiling.keys_outside ? call.q.rows() : call.kv_capacity();
    lines = packed ? slots_of(call, tiling) : divide_up(outers, tiling.outer());
    words = divide_up(inners, std::int64_t{kernels::kWarp} * tiling.inner());
  }

  [[nodiscard]] std::int64_t map_bytes() const {
    return round_up(heads * sequences * lines * words * std::int64_t{sizeof(kernels::TileBits)}, 128);
  }
  /// Of one sequence and head.
  [[nodiscard]] std::int64_t pair_words() const { return divide_up(inners, kernels::PairBits::kChunk) * outers * 4; }
};

}  // namespace

bool affords_mask_bits(const AttentionCall& call) {
  constexpr double kAlways = 16 << 20;
  constexpr double kNever = 256 << 20;
  if (!call.mask_mod && !call.blocks && (!call.mask || call.mask->dtype != DType::boolean)) return false;
  const MapShape shape(call, {1, 1});
  const auto count = [](const HeadGrid& grid) {
    return std::accumulate(grid.shape.begin(), grid.shape.end(), 1.0, [](double a, double b) { return a * b; });
  };
  const double bytes = static_cast<double>(shape.heads * shape.sequences) * static_cast<double>(shape.pair_words()) * 4;
  const double own = 2 * (count(call.q) + count(call.out)) + (call.mask ? count(*call.mask) : 0);
  return bytes <= std::clamp(own, kAlways, kNever);
}

jit::Source tile_map_source(const AttentionProblem& problem, FeatureSet features) {
  AttentionProblem as_given = problem;
  as_given.mask_bits = false;
  const kernels::Variant v = variant_of(as_given);
  return source_of(
      {.entry = "warpfit_tile_map",
       .header = "kernels/attention/tile_map.cuh",
       .definitions =
           v.mask_mod ? expr::cuda_source_with_bounds(*problem.mask_mod, "MaskMod") : "using MaskMod = KeepsAll;",
       .kernel = fmt::format(
           "TileMapper<Variant{{.ragged = {}, .boolean_mask = {}, .mask_mod = {}, .blocks = {}, .mask_bits = {}}}, "
           "MaskMod, {}>",
           v.ragged, v.boolean_mask, v.mask_mod, v.blocks, problem.mask_bits, features.has(Feature::dependent_launch)),
       .params = "TileMapParams",
       .threads = kernels::kTileMapThreads,
       .instructions = with_wait_if_dependent({"vote.sync.ballot"}, features)});
}

std::size_t tile_map_bytes(const AttentionCall& call, const kernels::Tiling& tiling, bool with_bits) {
  const MapShape shape(call, tiling);
  return shape.map_bytes() + (with_bits ? shape.heads * shape.sequences * shape.pair_words() * 4 : 0);
}

void launch_tile_map(const AttentionCall& call, const kernels::Tiling& tiling, bool with_bits,
                     kernels::AttentionParams& params, void* memory, const jit::Kernel& kernel, FeatureSet features,
                     Stream stream) {
  const MapShape shape(call, tiling);
  const std::int64_t sequence_words = shape.lines * shape.words;
  params.map = {.words = static_cast<kernels::TileBits*>(memory),
                .sequence_stride = shape.sequences > 1 ? sequence_words : 0,
                .head_stride = shape.heads > 1 ? shape.sequences * sequence_words : 0,
                .line_words = static_cast<int>(shape.words)};
  if (with_bits) {
    params.pair_bits = {.words = static_cast<kernels::u32*>(memory) + shape.map_bytes() / 4,
                        .sequence_stride = shape.sequences > 1 ? shape.pair_words() : 0,
                        .head_stride = shape.heads > 1 ? shape.sequences * shape.pair_words() : 0,
                        .chunk_stride = shape.outers * 4};
  }

  const std::int64_t longest = tiling.keys_outside ? call.longest_q : call.longest_kv;
  const std::int64_t words =
      std::clamp<std::int64_t>(divide_up(longest, std::int64_t{kernels::kWarp} * tiling.inner()), 1, kMostGridRows);
  // Where every tile is visited, small blocks spread the work better.
  const bool one_line = shape.packed || (call.mask && call.mask->dtype == DType::boolean && call.mask->strides[2] != 0);
  const std::int64_t all_words = shape.heads * shape.sequences * shape.lines * words;
  const std::int64_t lines = one_line ? 1
                                      : std::clamp<std::int64_t>(divide_up(all_words, kEnoughBlocks), 1,
                                                                 with_bits ? kMostLinesWithBits : kernels::kWarp);
  const std::int64_t groups = divide_up(shape.lines, lines);
  const std::int64_t blocks = shape.heads * shape.sequences * groups;
  if (blocks > kLargestSize) throw Error(ErrorKind::unsupported, "the mask has more tiles than a launch can map");

  kernels::TileMapParams mapping{.sequences = params.sequences,
                                 .mask = params.mask,
                                 .blocks = params.blocks,
                                 .block_queries = kernels::Divisor::of(std::max(params.blocks.queries, 1)),
                                 .block_keys = kernels::Divisor::of(std::max(params.blocks.keys, 1)),
                                 .map = params.map,
                                 .pair_bits = params.pair_bits,
                                 .ticket = call.gradients ? nullptr : params.ticket,
                                 .tiling = tiling,
                                 .lines = static_cast<int>(lines),
                                 .groups = static_cast<int>(groups),
                                 .groups_per_head = static_cast<int>(shape.sequences * groups)};
  std::ranges::copy(params.mask_words, std::begin(mapping.mask_words));
  kernel.launch({.grid = {static_cast<unsigned>(blocks), static_cast<unsigned>(words), 1},
                 .threads = kernels::kTileMapThreads,
                 .dependent = features.has(Feature::dependent_launch)},
                &mapping, stream);
}

}  // namespace warpfit::ops
