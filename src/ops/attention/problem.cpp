#include "ops/attention/problem.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "expr/interval.hpp"
#include "ops/attention/compiled/tile_map.hpp"
#include "ops/tensor.hpp"
#include "plan/planner.hpp"

namespace warpfit::ops {
namespace {

std::optional<Layout> layout_if_present(const std::optional<HeadGrid>& grid) {
  return grid ? std::optional{layout_of(*grid)} : std::nullopt;
}

MaskKind kind_of(const std::optional<HeadGrid>& mask) {
  if (!mask) return MaskKind::none;
  return mask->dtype == DType::boolean ? MaskKind::boolean : MaskKind::additive;
}

std::optional<expr::Structure> structure_of(const expr::Function* function, const AttentionCall& call) {
  if (function == nullptr) return std::nullopt;
  return narrowed(*function, expr::Extents{call.sequences, call.q.heads(), call.q.rows(), call.kv_capacity()});
}

std::optional<GradientLayouts> gradients_of(const AttentionCall& call) {
  if (!call.gradients) return std::nullopt;
  const auto is_trained = [](const expr::Array& array) { return array.gradient != nullptr; };
  return GradientLayouts{
      .out = layout_of(call.gradients->out),
      .q = layout_if_present(call.gradients->q),
      .k = layout_if_present(call.gradients->k),
      .v = layout_if_present(call.gradients->v),
      .lse = call.gradients->lse.has_value(),
      .sinks = call.gradients->sinks.has_value(),
      .mask = call.gradients->mask.has_value(),
      .captured = call.score_mod != nullptr && std::ranges::any_of(call.score_mod->tensors(), is_trained),
      .shared_keys = call.k.batch() == 1 && call.sequences > 1 && !call.kv_offsets,
      .deterministic = call.gradients->deterministic};
}

/// The share of its keys that a query attends, on average.
double density_of(const AttentionProblem& problem) {
  const auto keys = static_cast<double>(problem.kv_length);
  const double causal = problem.causal ? 1 - std::min(static_cast<double>(problem.q_length) / keys, 1.0) / 2 : 1;
  return problem.window > 0 ? std::min(static_cast<double>(problem.window) / keys, causal) : causal;
}

}  // namespace

std::int64_t size_bucket(std::int64_t size) { return size <= 4 ? power_of_two(size) : row_bucket(size); }

AttentionProblem problem_of(const AttentionCall& call) {
  const std::int64_t span = std::max<std::int64_t>(std::min(call.left + call.right, call.longest_kv), 1);
  return {.batch = size_bucket(call.sequences),
          .q_length = size_bucket(call.longest_q),
          .kv_length = size_bucket(call.longest_kv),
          .window = call.left == kUnbounded ? 0 : size_bucket(span),
          .heads = call.q.heads(),
          .kv_heads = call.k.heads(),
          .head_size = call.q.columns(),
          .value_size = call.v.columns(),
          .page_size = call.page_table ? call.k.rows() : 0,
          .q = layout_of(call.q),
          .k = layout_of(call.k),
          .v = layout_of(call.v),
          .out = layout_of(call.out),
          .empty = call.sequences == 0 || call.q.empty() || call.kv_capacity() == 0,
          .causal = call.right != kUnbounded,
          .packed = call.q_offsets || call.kv_offsets,
          .kv_lengths = call.kv_lengths.has_value(),
          .softcap = call.softcap > 0,
          .alibi = call.alibi_slopes.has_value(),
          .sinks = call.sinks.has_value(),
          .dropout = call.dropout > 0,
          .max_scores = call.max_scores.has_value(),
          .blocks = call.blocks.has_value(),
          .mask_bits = affords_mask_bits(call),
          .mask = kind_of(call.mask),
          .mask_dtype = call.mask ? call.mask->dtype : DType::boolean,
          .score_mod = structure_of(call.score_mod, call),
          .mask_mod = structure_of(call.mask_mod, call),
          .gradients = gradients_of(call)};
}

std::size_t hash_of(const AttentionProblem& problem) {
  const auto word_of = [](const std::optional<expr::Structure>& function) {
    return function ? static_cast<std::int64_t>(function->hash()) : 0;
  };
  return planning::hash_words({problem.batch, problem.q_length, problem.kv_length, problem.window, problem.heads,
                               problem.kv_heads, problem.head_size, static_cast<int>(problem.q.dtype),
                               word_of(problem.score_mod), word_of(problem.mask_mod)});
}

std::string in_words(const AttentionProblem& problem) {
  std::string text = fmt::format("batch<={} heads={}/{} seq<={}/{} head_dim={}/{}, q {}, k {}, v {}, out {}",
                                 problem.batch, problem.heads, problem.kv_heads, problem.q_length, problem.kv_length,
                                 problem.head_size, problem.value_size, in_words(problem.q), in_words(problem.k),
                                 in_words(problem.v), in_words(problem.out));
  const auto mention = [&](bool present, std::string_view words) {
    if (present) text += fmt::format(", {}", words);
  };
  mention(problem.causal && problem.window == 0, "causal");
  mention(problem.window > 0, fmt::format("window<={}", problem.window));
  mention(problem.packed, "packed");
  mention(problem.kv_lengths, "kv_lengths");
  mention(problem.page_size > 0, fmt::format("pages of {}", problem.page_size));
  mention(problem.softcap, "softcap");
  mention(problem.alibi, "alibi");
  mention(problem.sinks, "sinks");
  mention(problem.dropout, "dropout");
  mention(problem.max_scores, "max_scores");
  mention(problem.mask == MaskKind::boolean, "boolean mask");
  mention(problem.mask == MaskKind::additive, "additive mask");
  mention(problem.blocks, "blocks");
  mention(problem.gradients && problem.gradients->deterministic, "deterministic");
  mention(problem.score_mod.has_value(), "score_mod");
  mention(problem.mask_mod.has_value(), "mask_mod");
  mention(problem.mask_bits, "masks as bits");
  return text;
}

double bytes_of(const AttentionProblem& problem) {
  const auto side = [&](std::int64_t heads, std::int64_t length, const Layout& first, const Layout& second) {
    const std::int64_t row = problem.head_size * size_of(first.dtype) + problem.value_size * size_of(second.dtype);
    return static_cast<double>(heads) * static_cast<double>(length * row);
  };
  return static_cast<double>(problem.batch) * (problem.gradients ? 2 : 1) *
         (side(problem.heads, problem.q_length, problem.q, problem.out) +
          side(problem.kv_heads, problem.kv_length, problem.k, problem.v));
}

double flops_of(const AttentionProblem& problem) {
  const double pairs = static_cast<double>(problem.batch * problem.heads) *
                       static_cast<double>(problem.q_length * problem.kv_length) * density_of(problem);
  // Two products forward, and five backward.
  const std::int64_t depth =
      problem.gradients ? 3 * problem.head_size + 2 * problem.value_size : problem.head_size + problem.value_size;
  return 2 * pairs * static_cast<double>(depth);
}

}  // namespace warpfit::ops
