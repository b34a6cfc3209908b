#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/attention/wgmma/candidates.hpp"
#include "ops/attention/wgmma/estimate.hpp"
#include "ops/attention/wgmma/launch.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::wgmma {
namespace {

using kernels::Type;
using kernels::WgmmaBackwardConfig;
using Passes = std::vector<WgmmaBackwardConfig>;

Recipe recipe_of(const Passes& passes, const Device& device) {
  const auto input = static_cast<DType>(passes.front().input);
  Recipe recipe{.features = device.features,
                .q_dtype = input,
                .kv_dtype = input,
                .partial = passes.front().output == Type::fp32,
                .sums_grad_q = passes.front().sums_grad_q};
  for (const WgmmaBackwardConfig& pass : passes) recipe.stages.push_back(pass.tiling());
  return recipe;
}

std::string in_words(const WgmmaBackwardConfig& c) {
  return fmt::format("d{}{}{} {}x{}, {}+{} stages{}", c.sums_grad_q || !c.keys_outside ? "Q" : "",
                     c.keys_outside && c.first_gradient ? "K" : "", c.second_gradient ? "V" : "", c.tiling().queries,
                     c.tiling().keys, c.outer_stages, c.stages, c.takes_turns ? ", in turns" : "");
}

class BackwardCandidate final : public CompiledAttention {
 public:
  BackwardCandidate(const AttentionProblem& problem, const Passes& passes, int splits, const Device& device)
      : CompiledAttention(problem, recipe_of(passes, device)),
        passes_(passes),
        splits_(splits),
        sms_(device.sms),
        estimated_us_(passes_us(device)) {
    for (const WgmmaBackwardConfig& c : passes) estimated_us_ += estimate_us(c, parts_of(c), problem, device);
  }

  [[nodiscard]] planning::Summary summary() const override {
    std::vector<std::string> words;
    int shared_bytes = 0;
    for (const WgmmaBackwardConfig& c : passes_) {
      words.push_back(in_words(c));
      shared_bytes = std::max(shared_bytes, c.shared_bytes());
    }
    return {.config = fmt::format("{}{}{}", fmt::join(words, "; "),
                                  splits_ > 1 ? fmt::format(", {} splits", splits_) : "", passes_in_words()),
            .estimated_us = estimated_us_,
            .shared_bytes = shared_bytes,
            .threads = WgmmaBackwardConfig::threads()};
  }

 private:
  [[nodiscard]] int parts_of(const WgmmaBackwardConfig& c) const { return c.keys_outside ? splits_ : 1; }

  [[nodiscard]] jit::Source stage_source(int stage) const override {
    const WgmmaBackwardConfig& c = passes_.at(stage);
    const auto across = [&](int width, bool in_registers, std::string_view name) {
      return define_wgmma({c.input, width, in_registers, !in_registers, true}, name);
    };
    const std::string config = fmt::format(
        "constexpr WgmmaBackwardConfig kConfig{{.input = {}, .output = {}, .first_depth = {}, .second_depth = {}, "
        ".keys_outside = {}, .first_gradient = {}, .second_gradient = {}, .sums_grad_q = {}, .trains = {}, "
        ".inner = {}, .stages = {}, .outer_stages = {}, .takes_turns = {}}};",
        literal(c.input), literal(c.output), c.first_depth, c.second_depth, c.keys_outside, c.first_gradient,
        c.second_gradient, c.sums_grad_q, c.trains, c.inner, c.stages, c.outer_stages, c.takes_turns);
    return source_of(
        {.entry = "attention_backward_wgmma",
         .header = "kernels/attention/wgmma/backward.cuh",
         .definitions = define_scoring(problem()) + define_wgmma({c.input, c.inner}, "ScoreMma") +
                        across(c.first_depth, true, "FirstMma") + across(c.second_depth, true, "SecondMma") +
                        across(c.sum_width(), false, "SumMma") + config,
         .kernel = "WgmmaBackward<kConfig, kVariant, ScoreMod, MaskMod, ScoreMma, FirstMma, SecondMma, SumMma>",
         .params = "WgmmaAttentionParams",
         .threads = WgmmaBackwardConfig::threads(),
         .instructions = {"wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol.wait"}});
  }

  [[nodiscard]] int splits(const AttentionCall& /*call*/) const override { return splits_; }

  void launch_stage(int stage, const AttentionCall& call, const kernels::AttentionParams& given,
                    const jit::Kernel& kernel, Stream stream) const override {
    const WgmmaBackwardConfig& c = passes_.at(stage);
    const kernels::Tiling tiling = c.tiling();
    kernels::WgmmaAttentionParams params{.q = rows_map(call.q, call.sequences, tiling.queries),
                                         .k = rows_map(call.k, call.sequences, tiling.keys),
                                         .v = rows_map(call.v, call.sequences, tiling.keys),
                                         .grad_out = rows_map(call.gradients->out, call.sequences, tiling.queries),
                                         .statistics = statistics_map(given.backward, call.q.heads(), c.inner),
                                         .call = given};
    launch_jobs(call, {tiling, parts_of(c), sms_, WgmmaBackwardConfig::threads(), c.shared_bytes()}, params, kernel,
                stream);
  }

  Passes passes_;
  int splits_;
  int sms_;
  double estimated_us_;
};

bool fits_registers(const WgmmaBackwardConfig& c) {
  constexpr int kForTiles = 192;
  const int sums = (c.first_gradient ? c.first_depth / 2 : 0) + (c.second_gradient ? c.second_depth / 2 : 0);
  const int scoring = c.first_gradient ? c.inner : c.inner * 3 / 4;
  const int crossing = c.sums_grad_q ? (c.inner / 2) + (c.sum_width() / 2) : 0;
  return sums + std::max(scoring, crossing) <= kForTiles;
}

/// The longest inner tile up to `longest` that fits, with as many stages as pay.
std::optional<WgmmaBackwardConfig> fitted(WgmmaBackwardConfig c, int longest, const Device& device) {
  constexpr std::array<std::pair<int, int>, 5> kStages{{{2, 4}, {2, 3}, {1, 3}, {2, 2}, {1, 2}}};
  for (const int inner : {128, 96, 80, 64, 48, 32}) {
    c.inner = inner;
    if (inner > longest || !fits_registers(c)) continue;
    // Each warpgroup's share of grad_q is 64 queries by whole panels.
    if (c.sums_grad_q && (inner % kernels::kMmaRows != 0 || c.sum_width() % kernels::kMmaRows != 0)) continue;
    // Measured: elsewhere the warpgroups fall into step by themselves.
    c.takes_turns = c.sums_grad_q ? c.halves_queries() : c.first_depth + c.second_depth > 256;
    for (const auto& stages : kStages) {
      std::tie(c.outer_stages, c.stages) = stages;
      if (c.shared_bytes() <= device.shared_bytes_per_block) return c;
    }
  }
  return std::nullopt;
}

/// Ways to share the gradients out among passes.
std::vector<Passes> divisions(const AttentionProblem& problem) {
  const GradientLayouts& wanted = *problem.gradients;
  const auto pass = [&](bool keys_outside, bool first, bool second) {
    return WgmmaBackwardConfig{.input = type_of(problem.q.dtype),
                               .first_depth = static_cast<int>(round_up(problem.head_size, 16)),
                               .second_depth = static_cast<int>(round_up(problem.value_size, 16)),
                               .keys_outside = keys_outside,
                               .first_gradient = first,
                               .second_gradient = second};
  };
  std::vector<Passes> ways;
  if (wanted.q && (wanted.k || wanted.v) && !wanted.deterministic) {
    WgmmaBackwardConfig all = pass(true, true, true);
    all.sums_grad_q = all.trains = true;
    ways.push_back({all});
  }
  for (const bool together : {true, false}) {
    if (!together && !(wanted.k && wanted.v)) continue;
    Passes& way = ways.emplace_back();
    if (wanted.k || wanted.v) way.push_back(pass(true, wanted.k.has_value(), together && wanted.v));
    if (!together) way.push_back(pass(true, false, true));
    if (wanted.q || !wanted.k) way.push_back(pass(false, true, false));
    std::ranges::find(way, true, &WgmmaBackwardConfig::first_gradient)->trains = true;
  }
  return ways;
}

/// A group's query heads are shared out when its keys alone leave SMs idle.
int splits_for(const AttentionProblem& problem, const Device& device) {
  const double jobs = jobs_of(problem, {.keys = WgmmaBackwardConfig::kOuter, .keys_outside = true});
  const std::int64_t group = problem.heads / problem.kv_heads;
  std::int64_t splits = std::min(group, static_cast<std::int64_t>(4 * device.sms / jobs));
  while (splits > 1 && group % splits != 0) --splits;
  return static_cast<int>(std::max<std::int64_t>(splits, 1));
}

}  // namespace

void add_backward_candidates(const AttentionProblem& problem, const Device& device,
                             planning::Candidates<AttentionCall>& candidates) {
  const int splits = splits_for(problem, device);
  const int longest_of_all = problem.unmapped ? 64 : 128;  // Reading the mask takes registers.
  for (const Passes& way : divisions(problem)) {
    Passes last;
    for (const int longest : {longest_of_all, 64}) {
      Passes passes;
      for (const WgmmaBackwardConfig& pass : way) {
        if (const auto fit = fitted(pass, longest, device)) passes.push_back(*fit);
      }
      const auto inner = &WgmmaBackwardConfig::inner;
      if (passes.size() < way.size() || std::ranges::equal(passes, last, {}, inner, inner)) continue;
      last = passes;
      const auto add = [&](int parts) {
        const bool partial = parts > 1 || needs_partial(problem);
        for (WgmmaBackwardConfig& pass : passes) pass.output = partial ? Type::fp32 : pass.input;
        candidates.push_back(std::make_shared<BackwardCandidate>(problem, passes, parts, device));
      };
      add(1);
      if (splits > 1 && way.front().keys_outside) add(splits);
    }
  }
}

}  // namespace warpfit::ops::wgmma
