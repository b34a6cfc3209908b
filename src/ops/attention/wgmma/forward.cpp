#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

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
using kernels::WgmmaForwardConfig;

Recipe recipe_of(const WgmmaForwardConfig& c, const Device& device) {
  const auto input = static_cast<DType>(c.input);
  return {.features = device.features,
          .q_dtype = input,
          .kv_dtype = input,
          .stages = {c.tiling()},
          .partial = c.output == Type::fp32,
          .transposes_v = c.is_fp8()};
}

class ForwardCandidate final : public CompiledAttention {
 public:
  ForwardCandidate(const AttentionProblem& problem, const WgmmaForwardConfig& config, int splits, const Device& device)
      : CompiledAttention(problem, recipe_of(config, device)),
        config_(config),
        splits_(splits),
        sms_(device.sms),
        estimated_us_(estimate_us(config, splits, problem, device) + passes_us(device)) {}

  [[nodiscard]] planning::Summary summary() const override {
    const WgmmaForwardConfig& c = config_;
    return {.config = fmt::format("{}x{}, {}+{} stages{}{}{}{}", c.queries(), c.keys, c.q_stages, c.stages,
                                  c.q_in_registers ? ", q in registers" : "", c.takes_turns ? ", in turns" : "",
                                  splits_ > 1 ? fmt::format(", {} splits", splits_) : "", passes_in_words()),
            .estimated_us = estimated_us_,
            .shared_bytes = c.shared_bytes(),
            .threads = c.threads()};
  }

 private:
  [[nodiscard]] jit::Source stage_source(int /*stage*/) const override {
    const WgmmaForwardConfig& c = config_;
    const std::string config = fmt::format(
        "constexpr WgmmaForwardConfig kConfig{{.input = {}, .output = {}, .depth = {}, .width = {}, .consumers = {}, "
        ".keys = {}, .page_rows = {}, .stages = {}, .q_stages = {}, .q_in_registers = {}, .takes_turns = {}}};",
        literal(c.input), literal(c.output), c.depth, c.width, c.consumers, c.keys, c.page_rows, c.stages, c.q_stages,
        c.q_in_registers, c.takes_turns);
    return source_of(
        {.entry = "attention_wgmma",
         .header = "kernels/attention/wgmma/forward.cuh",
         .definitions =
             define_scoring(problem()) +
             define_wgmma({.input = c.input, .width = c.keys, .left_in_registers = c.q_in_registers}, "ScoreMma") +
             define_wgmma({.input = c.input, .width = c.width, .left_in_registers = true, .right_transposed = true},
                          "ValueMma") +
             config,
         .kernel = "WgmmaForward<kConfig, kVariant, ScoreMod, MaskMod, ScoreMma, ValueMma>",
         .params = "WgmmaAttentionParams",
         .threads = c.threads(),
         .instructions = {"wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol.wait"}});
  }

  [[nodiscard]] int splits(const AttentionCall& /*call*/) const override { return splits_; }

  void launch_stage(int /*stage*/, const AttentionCall& call, const kernels::AttentionParams& given,
                    const jit::Kernel& kernel, Stream stream) const override {
    const WgmmaForwardConfig& c = config_;
    const int box_rows = c.page_rows > 0 ? c.page_rows : c.keys;
    kernels::WgmmaAttentionParams params{.q = rows_map(call.q, call.sequences, c.queries()),
                                         .k = rows_map(call.k, call.sequences, box_rows),
                                         .v = c.is_fp8() ? transposed_values_map(call.v, call.sequences, c.width)
                                                         : rows_map(call.v, call.sequences, box_rows),
                                         .call = given};
    launch_jobs(
        call, {c.tiling(), splits_ * kernels::ceil_div(given.value_size, c.width), sms_, c.threads(), c.shared_bytes()},
        params, kernel, stream);
  }

  WgmmaForwardConfig config_;
  int splits_;
  int sms_;
  double estimated_us_;
};

/// All that the problem settles, whatever the tile.
WgmmaForwardConfig base_config(const AttentionProblem& problem) {
  const Type input = type_of(problem.q.dtype);
  // FP8 keeps a second set of sums.
  const std::int64_t slices = divide_up(problem.value_size, input == Type::e4m3 ? 128 : 256);
  return {.input = input,
          .output = needs_partial(problem) ? Type::fp32 : type_of(result_dtype(problem)),
          .depth = static_cast<int>(round_up(problem.head_size, 32 / kernels::bytes_of(input))),
          .width = static_cast<int>(round_up(divide_up(problem.value_size, slices), 16))};
}

bool fits_registers(const WgmmaForwardConfig& c, const kernels::Variant& variant) {
  const int sums = c.width / 2 * (c.is_fp8() ? 2 : 1);
  const int scores = (c.keys / 2) + (c.keys * kernels::bytes_of(c.input) / 8);
  const int queries = c.q_in_registers ? c.depth * kernels::bytes_of(c.input) / 8 : 0;
  const int rest =
      28 + (variant.additive_mask || variant.score_mod || variant.dropout || (variant.masks() && !variant.mask_bits)
                ? 8
                : 0);
  return sums + scores + queries + rest <= (c.consumers == 3 ? 160 : 232) + (c.is_fp8() ? 12 : 0);
}

/// Short jobs gain most from a second tile of queries, and then from more stages.
bool fit_stages(WgmmaForwardConfig& c, int shared_bytes) {
  constexpr std::array<std::pair<int, int>, 5> kChoices{{{2, 4}, {2, 3}, {1, 3}, {2, 2}, {1, 2}}};
  return std::ranges::any_of(kChoices, [&](const auto& choice) {
    std::tie(c.q_stages, c.stages) = choice;
    return (c.q_stages > 1 || c.q_in_registers || c.stages == 2) && c.shared_bytes() <= shared_bytes;
  });
}

/// Enough parts to fill the SMs, while each keeps a few tiles.
int splits_for(const WgmmaForwardConfig& c, const AttentionProblem& problem, const Device& device) {
  const std::int64_t span = problem.window > 0 ? problem.window : problem.kv_length;
  const auto room = static_cast<std::int64_t>(device.sms / jobs_of(problem, c.tiling()));
  return static_cast<int>(std::max<std::int64_t>(1, std::min(room, span / (4 * std::int64_t{c.keys}))));
}

}  // namespace

void add_forward_candidates(const AttentionProblem& problem, const Device& device,
                            planning::Candidates<AttentionCall>& candidates) {
  // Warpgroups and keys.
  constexpr std::array<std::pair<int, int>, 8> kTiles{
      {{2, 128}, {3, 128}, {3, 96}, {2, 96}, {2, 80}, {2, 64}, {1, 64}, {1, 32}}};
  const kernels::Variant variant = variant_of(problem);
  const std::size_t before = candidates.size();
  for (const auto& [consumers, keys] : kTiles) {
    WgmmaForwardConfig c = base_config(problem);
    c.consumers = consumers;
    c.keys = keys;
    c.page_rows = problem.page_size > 0 ? std::gcd(static_cast<int>(problem.page_size), keys) : 0;
    if ((c.is_fp8() && keys != kernels::kRowBytes) || (keys == 32 && candidates.size() > before)) continue;
    // Queries in registers spare shared memory's bandwidth.
    c.q_in_registers = !c.is_fp8();
    if (!fits_registers(c, variant)) c.q_in_registers = false;
    c.takes_turns = consumers > 1 && !c.is_fp8();
    if (!fits_registers(c, variant) || !fit_stages(c, device.shared_bytes_per_block)) continue;
    candidates.push_back(std::make_shared<ForwardCandidate>(problem, c, 1, device));
    if (const int splits = splits_for(c, problem, device); splits > 1) {
      c.output = Type::fp32;
      candidates.push_back(std::make_shared<ForwardCandidate>(problem, c, splits, device));
    }
  }
}

}  // namespace warpfit::ops::wgmma
