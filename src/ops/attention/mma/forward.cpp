#include "ops/attention/mma/forward.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <string>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::ForwardConfig;
using kernels::Type;

std::string literal(const ForwardConfig& c) {
  return fmt::format(
      "{{.has = {}, .q = {}, .kv = {}, .multiplied = {}, .out = {}, .depth = {}, .width = {}, .rows = {}, .keys = {}, "
      ".warp_rows = {}, .warp_keys = {}, .stages = {}, .fold = {}, .holds_q = {}, .paged = {}, "
      ".head_size = {}, .value_size = {}, .page_size = {}}}",
      ops::literal(c.has), ops::literal(c.q), ops::literal(c.kv), ops::literal(c.multiplied), ops::literal(c.out),
      c.depth, c.width, c.rows, c.keys, c.warp_rows, c.warp_keys, c.stages, c.fold, c.holds_q, c.paged, c.head_size,
      c.value_size, c.page_size);
}

std::string in_words(const ForwardKernel& kernel, const AttentionProblem& problem) {
  const ForwardConfig& c = kernel.config;
  std::string text = fmt::format("{}x{}, {} warps, {} stage{}", c.rows, c.keys, c.threads() / kernels::kWarp, c.stages,
                                 c.stages == 1 ? "" : "s");
  if (c.fold > 1) text += fmt::format(", {} heads", c.fold);
  if (c.width < problem.value_size) text += fmt::format(", {} columns", c.width);
  if (kernel.splits_keys) text += ", split keys";
  if (kernel.general) text += ", general";
  return text;
}

class Forward final : public CompiledAttention {
 public:
  Forward(const ForwardKernel& kernel, const AttentionProblem& problem, const Device& device)
      : CompiledAttention(problem, {.features = device.features,
                                    .q_dtype = static_cast<DType>(kernel.config.q),
                                    .kv_dtype = static_cast<DType>(kernel.config.kv),
                                    .stages = {kernel.config.tiling()},
                                    .partial = kernel.config.partial(),
                                    .takes_ticket = false}),
        kernel_(kernel),
        sms_(device.sms),
        summary_{.config = in_words(kernel, problem) + passes_in_words(),
                 .estimated_us = estimate_us(kernel, problem, device) + passes_us(device),
                 .shared_bytes = kernel.config.shared_bytes(),
                 .threads = kernel.config.threads(),
                 .general = kernel.general} {
    const ForwardConfig& c = kernel.config;
    if (problem.k.dtype == DType::e4m3 && c.multiplied != Type::e4m3) {
      summary_.notes.push_back(fmt::format("FP8 is emulated: it is decoded to {} {}",
                                           name_of(static_cast<DType>(c.multiplied)),
                                           c.kv == Type::e4m3 ? "as it is read" : "by a pass"));
    }
  }

  [[nodiscard]] planning::Summary summary() const override { return summary_; }

 private:
  [[nodiscard]] jit::Source stage_source(int /*stage*/) const override {
    const ForwardConfig& c = kernel_.config;
    return source_of(
        {.entry = "warpfit_mma_attention",
         .header = "kernels/attention/mma/forward.cuh",
         .definitions = fmt::format("{}constexpr ForwardConfig kConfig{};", define_scoring(problem()), literal(c)),
         .kernel = "MmaForward<kConfig, kVariant, ScoreMod, MaskMod>",
         .params = "ForwardParams",
         .threads = c.threads(),
         .blocks_per_sm = kernel_.blocks_per_sm,
         .instructions = with_wait_if_dependent({mma_instruction(c.has, c.multiplied)}, recipe().features)});
  }

  [[nodiscard]] int splits(const AttentionCall& call) const override {
    const std::int64_t keys = std::min(call.longest_kv, call.left + call.right + 1);
    return splits_of(kernel_, {call.sequences, call.longest_q, keys}, problem(), sms_);
  }

  void launch_stage(int /*stage*/, const AttentionCall& call, const kernels::AttentionParams& params,
                    const jit::Kernel& kernel, Stream stream) const override {
    constexpr int kWavesInSection = 3;
    const ForwardConfig& c = kernel_.config;
    const std::int64_t slots = slots_of(call, c.tiling());
    const std::int64_t tiles = call.q_offsets ? slots : slots / call.sequences;
    const std::int64_t head_blocks = params.heads / c.fold;
    const std::int64_t strips = slots / tiles * head_blocks;
    const std::int64_t slices = divide_up(params.value_size, c.width);
    const std::int64_t strip_blocks = tiles * params.splits * slices;
    if (strips * strip_blocks > std::numeric_limits<int>::max()) {
      throw Error(ErrorKind::unsupported, "the call has more tiles than a grid has blocks");
    }
    const std::int64_t wanted = divide_up(std::int64_t{kWavesInSection} * sms_ * kernel_.blocks_per_sm, strip_blocks);
    const std::int64_t section = std::min(strips, round_up(wanted, params.group / c.fold));
    const kernels::ForwardParams all{params, kernels::ForwardOrder::of(params, c.fold, strips, tiles, slices, section)};
    kernel.launch({.grid = {all.order.blocks, 1, 1},
                   .threads = c.threads(),
                   .shared_bytes = c.shared_bytes(),
                   .dependent = c.has.dependent_launch},
                  &all, stream);
  }

  ForwardKernel kernel_;
  int sms_;
  planning::Summary summary_;
};

}  // namespace

void add_forward_candidates(const AttentionProblem& problem, const Device& device,
                            planning::Candidates<AttentionCall>& candidates) {
  for (const ForwardKernel& kernel : forward_kernels(problem, device)) {
    candidates.push_back(std::make_shared<Forward>(kernel, problem, device));
  }
}

}  // namespace warpfit::ops::mma
