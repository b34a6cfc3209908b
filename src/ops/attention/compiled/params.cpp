#include "ops/attention/compiled/params.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "expr/cuda.hpp"
#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

kernels::Indices indices_of(const std::optional<HeadGrid>& grid) {
  if (!grid) return {};
  return {grid->data, {grid->strides[0], grid->strides[1]}, grid->dtype == DType::int64};
}

kernels::SequenceParams sequences_of(const AttentionCall& call) {
  return {.q_offsets = indices_of(call.q_offsets),
          .kv_offsets = indices_of(call.kv_offsets),
          .kv_lengths = indices_of(call.kv_lengths),
          .page_table = indices_of(call.page_table),
          .count = static_cast<int>(call.sequences),
          .q_rows = static_cast<int>(call.q.rows()),
          .kv_rows = static_cast<int>(call.kv_capacity()),
          .page_size = static_cast<int>(call.k.rows()),
          .pages = static_cast<int>(call.k.batch()),
          .top_left = call.alignment == Alignment::top_left,
          .left = call.left,
          .right = call.right};
}

void copy_words(const expr::Function* function, std::span<kernels::i64> room) {
  if (function == nullptr) return;
  const std::vector<std::int64_t> words = expr::cuda_arguments(*function);
  if (words.size() > room.size()) {
    throw Error(ErrorKind::unsupported, "a function captures more tensors and scalars than a kernel's arguments hold");
  }
  std::ranges::copy(words, room.begin());
}

std::string define_function(const std::optional<expr::Structure>& function, std::string_view name, bool coarse) {
  if (!function) return fmt::format("using {} = NoFunction;\n", name);
  return expr::cuda_source(*function, name, coarse ? expr::Precision::coarse : expr::Precision::fine);
}

}  // namespace

kernels::Grid device_grid(const HeadGrid& grid) {
  const auto& s = grid.strides;
  return {grid.data, {s[0], s[1], s[2], s[3]}, static_cast<kernels::Type>(grid.dtype)};
}

kernels::Grid device_grid(const std::optional<HeadGrid>& grid) { return grid ? device_grid(*grid) : kernels::Grid{}; }

kernels::AttentionParams params_of(const AttentionCall& call) {
  kernels::AttentionParams params{.q = device_grid(call.q),
                                  .k = device_grid(call.k),
                                  .v = device_grid(call.v),
                                  .out = device_grid(call.out),
                                  .lse = device_grid(call.lse),
                                  .max_scores = device_grid(call.max_scores),
                                  .sequences = sequences_of(call),
                                  .heads = static_cast<int>(call.q.heads()),
                                  .group = static_cast<int>(call.group()),
                                  .head_size = static_cast<int>(call.q.columns()),
                                  .value_size = static_cast<int>(call.v.columns()),
                                  .splits = 1,
                                  .scale = static_cast<float>(call.scale),
                                  .softcap = static_cast<float>(call.softcap),
                                  .alibi_slopes = device_grid(call.alibi_slopes),
                                  .sinks = device_grid(call.sinks),
                                  .mask = device_grid(call.mask),
                                  .q_descale = device_grid(call.q_descale),
                                  .k_descale = device_grid(call.k_descale),
                                  .v_descale = device_grid(call.v_descale),
                                  .dropout = {call.dropout, call.seed, call.offset, indices_of(call.dropout_state)}};
  if (call.blocks) {
    params.blocks = {device_grid(*call.blocks), static_cast<int>(call.block_queries),
                     static_cast<int>(call.block_keys)};
  }
  if (const auto& gradients = call.gradients) {
    params.backward = {.grad_out = device_grid(gradients->out),
                       .grad_q = device_grid(gradients->q),
                       .grad_k = device_grid(gradients->k),
                       .grad_v = device_grid(gradients->v)};
  }
  return params;
}

void add_function_words(const AttentionCall& call, kernels::AttentionParams& params) {
  copy_words(call.score_mod, params.score_words);
  copy_words(call.mask_mod, params.mask_words);
}

kernels::Variant variant_of(const AttentionProblem& problem) {
  const bool additive = problem.mask == MaskKind::additive;
  return {.ragged = problem.packed || problem.kv_lengths || problem.page_size > 0,
          .softcap = problem.softcap,
          .coarse = problem.q.dtype == DType::bf16 || problem.q.dtype == DType::e4m3,
          .alibi = problem.alibi,
          .boolean_mask = problem.mask == MaskKind::boolean && !problem.mask_bits,
          .additive_mask = additive,
          .mask_type = static_cast<kernels::Type>(additive ? problem.mask_dtype : DType::fp32),
          .score_mod = problem.score_mod.has_value(),
          .mask_mod = problem.mask_mod && !problem.mask_bits,
          .blocks = problem.blocks && !problem.mask_bits,
          .mask_bits = problem.mask_bits,
          .unmapped = problem.unmapped,
          .dropout = problem.dropout,
          .trains_mask = problem.gradients && problem.gradients->mask,
          .trains_captured = problem.gradients && problem.gradients->captured};
}

std::string define_scoring(const AttentionProblem& problem) {
  const kernels::Variant v = variant_of(problem);
  return define_function(problem.score_mod, "ScoreMod", v.coarse) +
         define_function(v.mask_mod ? problem.mask_mod : std::nullopt, "MaskMod", v.coarse) +
         fmt::format(
             "constexpr Variant kVariant{{.ragged = {}, .softcap = {}, .coarse = {}, .alibi = {}, .boolean_mask = {}, "
             ".additive_mask = {}, .mask_type = Type({}), .score_mod = {}, .mask_mod = {}, .blocks = {}, "
             ".mask_bits = {}, .unmapped = {}, .dropout = {}, .trains_mask = {}, .trains_captured = {}}};\n",
             v.ragged, v.softcap, v.coarse, v.alibi, v.boolean_mask, v.additive_mask, static_cast<int>(v.mask_type),
             v.score_mod, v.mask_mod, v.blocks, v.mask_bits, v.unmapped, v.dropout, v.trains_mask, v.trains_captured);
}

std::int64_t slots_of(const AttentionCall& call, const kernels::Tiling& tiling) {
  const bool packed = tiling.keys_outside ? call.kv_offsets.has_value() : call.q_offsets.has_value();
  const std::int64_t rows = tiling.keys_outside ? call.kv_capacity() : call.q.rows();
  return packed ? (rows / tiling.outer()) + call.sequences + 2 : call.sequences * divide_up(rows, tiling.outer());
}

}  // namespace warpfit::ops
