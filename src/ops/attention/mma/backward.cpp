#include "ops/attention/mma/backward.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::BackwardConfig;

std::string literal(const BackwardConfig& c) {
  return fmt::format(
      "{{.has = {}, .type = {}, .out = {}, .depth = {}, .width = {}, .whole = {}, .keys_outside = {}, .grad_q = {}, "
      ".grad_k = {}, .grad_v = {}, .trains = {}, .outer = {}, .inner = {}, .warp_rows = {}, .chunk = {}, .team = {}, "
      ".stages = {}, .holds = {}}}",
      ops::literal(c.has), ops::literal(c.type), ops::literal(c.out), c.depth, c.width, c.whole, c.keys_outside,
      c.grad_q, c.grad_k, c.grad_v, c.trains, c.outer, c.inner, c.warp_rows, c.chunk, c.team, c.stages, c.holds);
}

std::string in_words(const BackwardKernels& kernels) {
  std::string text;
  for (const BackwardKernel& kernel : kernels.stages) {
    const BackwardConfig& c = kernel.config;
    text += fmt::format("{}{} {} by {}, {} warps, {} stage{}", text.empty() ? "" : ", then ", c.outer,
                        c.keys_outside ? "keys" : "queries", c.inner, c.warps(), c.stages, c.stages == 1 ? "" : "s");
  }
  if (text.empty()) text = "passes only";
  if (kernels.splits_queries) text += ", split queries";
  if (kernels.general) text += ", general";
  return text;
}

Recipe recipe_of(const BackwardKernels& kernels, const AttentionProblem& problem, const Device& device) {
  Recipe recipe{.features = device.features,
                .q_dtype = problem.q.dtype,
                .kv_dtype = problem.q.dtype,
                .stages = {},
                .sums_by_register = true,
                .takes_ticket = false};
  for (const BackwardKernel& kernel : kernels.stages) {
    recipe.stages.push_back(kernel.config.tiling());
    recipe.partial = kernel.config.out == kernels::Type::fp32;
    recipe.sums_grad_q |= kernel.config.adds_grad_q();
  }
  return recipe;
}

class Backward final : public CompiledAttention {
 public:
  Backward(BackwardKernels kernels, const AttentionProblem& problem, const Device& device)
      : CompiledAttention(problem, recipe_of(kernels, problem, device)),
        kernels_(std::move(kernels)),
        sms_(device.sms),
        summary_{.config = in_words(kernels_) + passes_in_words(),
                 .estimated_us = passes_us(device),
                 .general = kernels_.general} {
    for (const BackwardKernel& kernel : kernels_.stages) {
      summary_.estimated_us += estimate_us(kernel, kernels_.splits_queries, problem, device);
      summary_.threads = std::max(summary_.threads, kernel.config.threads());
      summary_.shared_bytes = std::max(summary_.shared_bytes, kernel.config.shared_bytes());
    }
  }

  [[nodiscard]] planning::Summary summary() const override { return summary_; }

 private:
  [[nodiscard]] jit::Source stage_source(int stage) const override {
    const auto& [c, blocks_per_sm] = kernels_.stages.at(stage);
    return source_of(
        {.entry = c.keys_outside ? "warpfit_mma_attention_by_keys" : "warpfit_mma_attention_by_queries",
         .header = "kernels/attention/mma/backward.cuh",
         .definitions = fmt::format("{}constexpr BackwardConfig kConfig{};", define_scoring(problem()), literal(c)),
         .kernel = "MmaBackward<kConfig, kVariant, ScoreMod, MaskMod>",
         .params = "MmaBackwardParams",
         .threads = c.threads(),
         .blocks_per_sm = blocks_per_sm,
         .instructions = with_wait_if_dependent({mma_instruction(c.has, c.type)}, recipe().features)});
  }

  [[nodiscard]] int splits(const AttentionCall& call) const override {
    if (!kernels_.splits_queries) return 1;
    return splits_of(kernels_.stages.front(), {call.sequences, call.longest_q, call.longest_kv}, problem(), sms_);
  }

  void launch_stage(int stage, const AttentionCall& call, const kernels::AttentionParams& params,
                    const jit::Kernel& kernel, Stream stream) const override {
    // So many blocks that run together should read the same inner tiles.
    constexpr int kSharers = 12;
    const auto& [c, blocks_per_sm] = kernels_.stages.at(stage);
    const std::int64_t slots = slots_of(call, c.tiling());
    const std::int64_t tiles = (c.keys_outside ? call.kv_offsets : call.q_offsets) ? slots : slots / call.sequences;
    const std::int64_t heads = c.keys_outside ? call.k.heads() : call.q.heads();
    const std::int64_t strips = slots / tiles * heads;
    const std::int64_t blocks = strips * tiles * (c.keys_outside ? params.splits : 1);
    if (blocks > std::numeric_limits<int>::max()) {
      throw Error(ErrorKind::unsupported, "the call has more tiles than a grid has blocks");
    }
    const std::int64_t resident = std::int64_t{sms_} * blocks_per_sm;
    const std::int64_t wanted =
        problem().causal ? divide_up(resident, std::min<std::int64_t>(kSharers, divide_up(tiles, 2))) : 1;
    const std::int64_t section = divide_up(strips, std::max<std::int64_t>(1, strips / wanted));
    const auto narrow = [](std::int64_t value) { return static_cast<kernels::u32>(value); };
    const kernels::MmaBackwardParams all{params, {narrow(heads), narrow(strips), narrow(tiles), narrow(section)}};
    kernel.launch({.grid = {narrow(blocks), 1, 1},
                   .threads = c.threads(),
                   .shared_bytes = c.shared_bytes(),
                   .dependent = c.has.dependent_launch},
                  &all, stream);
  }

  BackwardKernels kernels_;
  int sms_;
  planning::Summary summary_;
};

}  // namespace

void add_backward_candidates(const AttentionProblem& problem, const Device& device,
                             planning::Candidates<AttentionCall>& candidates) {
  for (BackwardKernels& kernels : backward_kernels(problem, device)) {
    candidates.push_back(std::make_shared<Backward>(std::move(kernels), problem, device));
  }
}

}  // namespace warpfit::ops::mma
