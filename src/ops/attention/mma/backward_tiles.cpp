#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/attention/mma/backward.hpp"
#include "ops/compiled/cost.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"

// Which configurations of the backward kernel suit a problem and fit a device.
namespace warpfit::ops::mma {
namespace {

using kernels::BackwardConfig;
using kernels::kWarp;
using kernels::Type;

constexpr int kMostRegisters = 255;
constexpr std::size_t kTilesOffered = 3;

/// What a thread holds at the worst moment, and what ptxas was seen to need beside it.
int registers_of(const BackwardConfig& c, const kernels::Variant& v) {
  const int spread = c.has.load_matrix ? 1 : 2;
  const int kept = ((c.keeps_depth() ? c.depth : 0) + (c.grad_v ? c.width : 0)) / c.team * c.warp_rows / kWarp;
  const int held = c.holds ? spread * c.warp_rows * c.width / c.team / (2 * kWarp) : 0;
  const int tiles = 2 + (v.softcap || v.score_mod ? 1 : 0) + (c.trains ? 1 : 0);
  const bool reads_pairs = v.additive_mask || v.score_mod || v.masks() || v.dropout;
  return kept + held + (tiles * c.warp_rows * c.chunk / kWarp) + c.waiting_registers() + (spread * 16) + 30 +
         (reads_pairs ? 16 : 0) + (v.ragged ? 8 : 0);
}

/// Completes a configuration that lacks only its chunk, if it can run at all.
std::optional<BackwardKernel> fitted(BackwardConfig c, const kernels::Variant& variant, const Device& device) {
  constexpr int kMostScores = 32;
  constexpr int kRegistersPerSm = 65536;
  constexpr int kSchedulingRoom = 24;
  if (c.outer == 0 || 2 * c.inner > c.threads() || (c.stages > 1 && !c.has.async_copy) ||
      (c.holds && !c.differentiates()))
    return {};
  for (c.chunk = std::min(c.inner, kMostScores * kWarp / c.warp_rows); c.chunk >= (c.team > 1 ? c.inner : 16);
       c.chunk /= 2) {
    const int registers = registers_of(c, variant);
    if (registers > kMostRegisters || c.shared_bytes() > device.shared_bytes_per_block) continue;
    const auto allowed = static_cast<int>(round_up(std::min(registers + kSchedulingRoom, kMostRegisters), 8));
    return BackwardKernel{c, resident_blocks(kRegistersPerSm / (c.threads() * allowed), c.shared_bytes(), device)};
  }
  return {};
}

/// The kernels that compute what `wanted` does, for one size of team.
void add_tiles(BackwardConfig c, int team, const AttentionProblem& p, const Device& device,
               std::vector<BackwardKernel>& all) {
  const kernels::Variant variant = variant_of(p);
  c.team = team;
  const auto whole = std::pair{c.depth, c.width};
  c.depth = static_cast<int>(round_up(c.depth, std::int64_t{16} * team));
  c.width = static_cast<int>(round_up(c.width, std::int64_t{16} * team));
  c.whole = c.whole && whole == std::pair{c.depth, c.width};
  for (const auto& [warps, warp_rows] : {std::pair{8, 16}, {4, 16}, {8, 32}, {4, 32}, {2, 16}}) {
    if (team > 1 && warp_rows > 16) continue;
    c.warp_rows = warp_rows;
    c.outer = warps / team * warp_rows;
    for (const int inner : {128, 64, 32, 16}) {
      c.inner = inner;
      for (const auto& [stages, holds] : {std::pair{2, false}, {2, true}, {1, false}, {1, true}}) {
        c.stages = stages;
        c.holds = holds;
        if (const auto kernel = fitted(c, variant, device)) all.push_back(*kernel);
      }
    }
  }
}

/// The fastest first, and no two with the same outer tile and warps. They are ranked for a large call, so that the
/// same few serve every size.
std::vector<BackwardKernel> ranked(const BackwardConfig& wanted, const AttentionProblem& p, const Device& device) {
  constexpr int kColumnsWorthAWarp = 96;
  constexpr std::int64_t kLarge = 4096;
  std::vector<BackwardKernel> all;
  for (const int team : {1, 2, 4, 8}) {
    if (all.empty() || wanted.depth + wanted.width > (team + 1) * kColumnsWorthAWarp)
      add_tiles(wanted, team, p, device, all);
  }
  AttentionProblem large = p;
  large.batch = large.q_length = large.kv_length = kLarge;
  large.heads = large.kv_heads = 1;
  large.window = 0;
  large.causal = true;
  std::vector<std::pair<double, std::size_t>> order;
  order.reserve(all.size());
  for (const BackwardKernel& kernel : all) order.emplace_back(estimate_us(kernel, false, large, device), order.size());
  std::ranges::sort(order);
  const auto shape = [](const BackwardKernel& kernel) { return std::pair{kernel.config.outer, kernel.config.warps()}; };
  std::vector<BackwardKernel> best;
  for (const auto& [estimate, index] : order) {
    const bool is_new = std::ranges::find(best, shape(all[index]), shape) == best.end();
    if (is_new && best.size() < kTilesOffered) best.push_back(all[index]);
  }
  return best;
}

/// What each kernel must compute. Sums of the queries' gradients come in no fixed order, so a deterministic call takes
/// a second kernel for those.
std::vector<BackwardConfig> stages_of(const AttentionProblem& p, const Device& device, bool general, bool partial) {
  const GradientLayouts& wanted = *p.gradients;
  const auto padded = [&](std::int64_t size) {
    constexpr int kSmallestGeneral = 64;
    return general ? std::max(kSmallestGeneral, static_cast<int>(std::bit_ceil(static_cast<unsigned>(size))))
                   : static_cast<int>(round_up(size, 16));
  };
  const auto type = static_cast<Type>(p.q.dtype);
  BackwardConfig base{.has = features_of(device.features.without({Feature::fp8_convert, Feature::fp8_mma})),
                      .type = type,
                      .out = partial || needs_partial(p) ? Type::fp32 : type,
                      .depth = padded(p.head_size),
                      .width = padded(p.value_size)};
  base.whole = !general && base.depth == round_up(p.head_size, 8) && base.width == round_up(p.value_size, 8);

  BackwardConfig by_keys = base;
  by_keys.grad_k = wanted.k.has_value();
  by_keys.trains = wanted.mask || wanted.captured;
  by_keys.grad_v = wanted.v.has_value();
  const bool needs_keys = by_keys.grad_k || by_keys.grad_v || by_keys.trains;
  by_keys.grad_q = wanted.q && needs_keys && !wanted.deterministic;
  std::vector<BackwardConfig> stages;
  if (needs_keys) stages.push_back(by_keys);
  if (wanted.q && !by_keys.grad_q) {
    base.keys_outside = false;
    base.grad_q = true;
    stages.push_back(base);
  }
  return stages;
}

/// The best kernels for each stage. Where the sums of both `grad_k` and `grad_v` do not fit, they take a stage each.
std::vector<std::vector<BackwardKernel>> ranked_stages(const AttentionProblem& p, const Device& device, bool general,
                                                       bool partial) {
  std::vector<std::vector<BackwardKernel>> stages;
  for (BackwardConfig wanted : stages_of(p, device, general, partial)) {
    stages.push_back(ranked(wanted, p, device));
    if (!stages.back().empty() || !wanted.grad_v || !wanted.differentiates()) continue;
    wanted.grad_v = false;
    stages.back() = ranked(wanted, p, device);
    wanted.grad_v = true;
    wanted.grad_q = wanted.grad_k = wanted.trains = false;
    stages.push_back(ranked(wanted, p, device));
  }
  return stages;
}

void add_choices(BackwardKernels choice, const AttentionProblem& p, const Device& device,
                 std::vector<BackwardKernels>& choices) {
  const auto stages = ranked_stages(p, device, choice.general, choice.splits_queries);
  std::size_t count = choice.general || choice.splits_queries || stages.empty() ? 1 : kTilesOffered;
  for (const auto& kernels : stages) count = std::min(count, kernels.size());
  const auto is_split = [&](const BackwardKernel& kernel) {
    return splits_of(kernel, {p.batch, p.q_length, p.kv_length}, p, device.sms) > 1;
  };
  for (std::size_t rank = 0; rank < count; ++rank) {
    choice.stages.clear();
    for (const auto& kernels : stages) choice.stages.push_back(kernels[rank]);
    if (!choice.splits_queries || std::ranges::any_of(choice.stages, is_split)) choices.push_back(choice);
  }
}

}  // namespace

std::vector<BackwardKernels> backward_kernels(const AttentionProblem& problem, const Device& device) {
  std::vector<BackwardKernels> choices;
  add_choices({}, problem, device, choices);
  add_choices({.splits_queries = true}, problem, device, choices);
  add_choices({.general = true}, problem, device, choices);
  return choices;
}

}  // namespace warpfit::ops::mma
