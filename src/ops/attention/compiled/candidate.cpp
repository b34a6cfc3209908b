#include "ops/attention/compiled/candidate.hpp"

#include <algorithm>
#include <utility>

#include "ops/attention/compiled/params.hpp"
#include "ops/attention/compiled/placement.hpp"
#include "ops/attention/compiled/tile_map.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

using kernels::kOctet;
using Kind = Pass::Kind;

constexpr kernels::Access kSums{true, kernels::Type::fp32};

kernels::Access access_to(const Layout& layout, std::int64_t columns) {
  const int alignment = std::min(kOctet * size_of(layout.dtype), kernels::kVectorBytes);
  const bool vectors =
      layout.order == Order::row_major && std::cmp_greater_equal(layout.alignment, alignment) && columns % kOctet == 0;
  return vectors ? kernels::Access{true, type_of(layout.dtype)} : kernels::Access{};
}

kernels::AttentionParams stage_params(const AttentionPlacement& placed, int splits) {
  kernels::AttentionParams params = params_of(placed.easy);
  add_function_words(placed.easy, params);
  params.splits = splits;
  params.ticket = placed.tickets;
  if (placed.transposed_v) params.v = device_grid(*placed.transposed_v);
  if (const auto& gradients = placed.easy.gradients) {
    kernels::BackwardParams& backward = params.backward;
    backward.grad_mask = device_grid(gradients->mask);
    backward.shifts = placed.backward.shifts;
    backward.means = placed.backward.means;
    backward.grad_q_sums = placed.backward.grad_q_sums;
    backward.padded_rows = placed.backward.padded_rows;
    backward.sum_columns = placed.backward.sum_columns;
  }
  return params;
}

}  // namespace

DType result_dtype(const AttentionProblem& problem) {
  if (problem.q.dtype != DType::e4m3) return problem.q.dtype;
  return problem.out.dtype == DType::fp16 ? DType::fp16 : DType::bf16;
}

bool needs_partial(const AttentionProblem& problem) {
  const auto is_hard = [&](const std::optional<Layout>& layout, std::int64_t columns) {
    const std::int64_t padded = round_up(columns, kernels::kVectorBytes / size_of(problem.v.dtype));
    return layout && !is_easy(*layout, columns, result_dtype(problem), padded);
  };
  const auto& gradients = problem.gradients;
  if (!gradients) return is_hard(problem.out, problem.value_size);
  return (gradients->shared_keys && (gradients->k || gradients->v)) || is_hard(gradients->q, problem.head_size) ||
         is_hard(gradients->k, problem.head_size) || is_hard(gradients->v, problem.value_size);
}

std::optional<hardware::Refusal> refuse_tensor_cores(const AttentionProblem& problem) {
  // Within this, a tile's last row and a sum of two positions fit 32 bits.
  constexpr std::int64_t kLongest = std::int64_t{1} << 30;
  if (problem.q.dtype == DType::fp32) {
    return hardware::Refusal{"tensor cores would round fp32 inputs to TF32", "use bf16 or fp16"};
  }
  if (problem.empty) return hardware::Refusal{"there is nothing to multiply without queries or keys", "none needed"};
  if (const auto& wanted = problem.gradients; wanted && wanted->deterministic && (wanted->mask || wanted->captured)) {
    return hardware::Refusal{"it sums the gradients of masks and captured tensors in no fixed order",
                             "leave out deterministic, or do not train those"};
  }
  if (std::max(problem.q_length, problem.kv_length) > kLongest) {
    return hardware::Refusal{"it takes sequences of up to 2^30 rows", "split the call"};
  }
  return std::nullopt;
}

std::optional<AttentionProblem> without_tile_map(AttentionProblem problem) {
  constexpr std::int64_t kLongest = 512;
  if (problem.mask != MaskKind::boolean || problem.mask_mod || problem.blocks ||
      std::max(problem.q_length, problem.kv_length) > kLongest) {
    return std::nullopt;
  }
  problem.mask_bits = false;
  problem.unmapped = true;
  return problem;
}

CompiledAttention::CompiledAttention(const AttentionProblem& problem, Recipe recipe)
    : problem_(problem), recipe_(std::move(recipe)) {
  const auto repack = [&](Job job, const Layout& layout, std::int64_t columns, DType dtype, double rows) {
    const std::int64_t padded = padded_size(columns, recipe_);
    if (is_easy(layout, columns, dtype, padded)) return;
    add(job, {Kind::convert, access_to(layout, columns), {true, type_of(dtype)}},
        rows * static_cast<double>(padded * (size_of(layout.dtype) + size_of(dtype))));
  };
  const auto [queries, keys] = rows();
  repack(Job::q, problem.q, problem.head_size, recipe_.q_dtype, queries);
  repack(Job::k, problem.k, problem.head_size, recipe_.kv_dtype, keys);
  repack(Job::v, problem.v, problem.value_size, recipe_.kv_dtype, keys);
  const auto values = static_cast<double>(problem.value_size);
  if (recipe_.transposes_v) {
    add(Job::transpose, {.kind = Kind::transpose_values, .option = problem.page_size > 0 ? 1 : 0}, 2 * keys * values);
  }
  if (problem.gradients) {
    repack(Job::grad_out, problem.gradients->out, problem.value_size, recipe_.q_dtype, queries);
    add_backward_passes();
  } else if (recipe_.partial) {
    add(Job::merge, {Kind::merge, access_to(problem.out, problem.value_size)}, 6 * queries * values);
  }
}

std::pair<double, double> CompiledAttention::rows() const {
  const auto batch = static_cast<double>(problem_.batch);
  return {batch * static_cast<double>(problem_.heads * problem_.q_length),
          batch * static_cast<double>(problem_.kv_heads * problem_.kv_length)};
}

void CompiledAttention::add_backward_passes() {
  constexpr std::int64_t kColumnsPerRound = 64;
  const GradientLayouts& wanted = *problem_.gradients;
  const auto [queries, keys] = rows();
  const double sum_bytes = wanted.q && recipe_.sums_grad_q ? 4 * queries * static_cast<double>(problem_.head_size) : 0;
  add(Job::prepare,
      {Kind::prepare_rows,
       access_to(problem_.out, problem_.value_size),
       {true, type_of(recipe_.q_dtype)},
       static_cast<int>(divide_up(problem_.value_size, kColumnsPerRound))},
      (4 * queries * static_cast<double>(problem_.value_size)) + sum_bytes);
  const auto sum = [&](Job job, const std::optional<Layout>& layout, std::int64_t columns, double count) {
    if (!layout || !recipe_.partial) return;
    add(job, {Kind::convert, kSums, access_to(*layout, columns), 1}, 10 * count * static_cast<double>(columns));
  };
  if (wanted.q && recipe_.sums_grad_q) {
    add(Job::finish_q,
        {Kind::finish_queries, access_to(*wanted.q, problem_.head_size), {}, recipe_.sums_by_register ? 1 : 0},
        1.5 * sum_bytes);
  } else {
    sum(Job::grad_q, wanted.q, problem_.head_size, queries);
  }
  sum(Job::grad_k, wanted.k, problem_.head_size, keys);
  sum(Job::grad_v, wanted.v, problem_.value_size, keys);
  if (wanted.sinks) add(Job::grad_sinks, {Kind::sink_gradients}, 8 * queries);
  if (wanted.mask) add(Job::grad_mask, {Kind::convert, kSums, {}, 1}, 0);
}

void CompiledAttention::add(Job job, const Pass& pass, double bytes) {
  const auto index = std::ranges::find(passes_, pass) - passes_.begin();
  if (index == std::ssize(passes_)) passes_.push_back(pass);
  pass_for_.at(static_cast<std::size_t>(job)) = static_cast<std::uint8_t>(index);
  pass_bytes_ += bytes;
}

std::string CompiledAttention::passes_in_words() const {
  std::string text = problem_.unmapped ? ", no tile map" : "";
  const auto mention = [&](Job job, std::string_view name, const Layout& layout) {
    if (!has(job)) return;
    const bool decodes =
        layout.dtype == DType::e4m3 && (job == Job::q ? recipe_.q_dtype : recipe_.kv_dtype) != DType::e4m3;
    text.append(", ").append(name).append(decodes ? " decoded first" : " repacked");
  };
  mention(Job::q, "q", problem_.q);
  mention(Job::k, "k", problem_.k);
  mention(Job::v, "v", problem_.v);
  if (problem_.gradients) mention(Job::grad_out, "grad_out", problem_.gradients->out);
  return text;
}

double CompiledAttention::passes_us(const Device& device) const {
  constexpr double kDependentLaunchUs = 1.4;
  const auto jobs = std::ranges::count_if(pass_for_, [](const auto& pass) { return pass.has_value(); });
  constexpr int kLaunchesPerMap = 2;  // It waits for several loads in a row.
  const auto maps = variant_of(problem_).mapped() ? kLaunchesPerMap * std::ssize(recipe_.stages) : 0;
  const double launch_us = recipe_.features.has(Feature::dependent_launch) ? kDependentLaunchUs : planning::kLaunchUs;
  return (static_cast<double>(jobs + maps) * launch_us) +
         planning::roofline_us(device, {.bytes = pass_bytes_, .launches = 0});
}

std::vector<jit::Source> CompiledAttention::sources() const {
  std::vector<jit::Source> sources;
  sources.reserve(passes_.size() + 1 + recipe_.stages.size());
  for (const Pass& pass : passes_) sources.push_back(source_of(pass, recipe_.features));
  if (variant_of(problem_).mapped()) sources.push_back(tile_map_source(problem_, recipe_.features));
  for (int stage = 0; stage < std::ssize(recipe_.stages); ++stage) sources.push_back(stage_source(stage));
  return sources;
}

std::size_t CompiledAttention::workspace_bytes(const AttentionCall& call) const {
  return AttentionPlacement(call, problem_, recipe_, splits(call), nullptr).bytes;
}

void CompiledAttention::launch(const AttentionCall& call, std::span<const jit::Kernel> kernels, void* workspace,
                               Stream stream) const {
  const int parts = splits(call);
  AttentionPlacement placed(call, problem_, recipe_, parts, workspace);
  AttentionCall& easy = placed.easy;
  kernels::AttentionParams params = stage_params(placed, parts);
  const kernels::Variant variant = variant_of(problem_);
  const auto pass = [&](Job job) {
    return PassLauncher(kernels[*pass_for_.at(static_cast<std::size_t>(job))], recipe_.features, stream);
  };
  const auto repack = [&](Job job, const HeadGrid& from, const HeadGrid& to) {
    if (has(job)) pass(job).convert(without_repeats(from), without_repeats(to));
  };

  repack(Job::q, call.q, easy.q);
  repack(Job::k, call.k, easy.k);
  repack(Job::v, call.v, easy.v);
  if (placed.transposed_v) {
    pass(Job::transpose).transpose_values(easy.v, *placed.transposed_v, params.sequences);
    easy.v = *placed.transposed_v;
  }
  const auto map_tiles = [&](const kernels::Tiling& tiling) {
    if (!variant.mapped()) return;
    launch_tile_map(call, tiling, variant.mask_bits, params, placed.tile_map, kernels[passes_.size()], recipe_.features,
                    stream);
  };
  if (call.gradients) repack(Job::grad_out, call.gradients->out, easy.gradients->out);
  map_tiles(recipe_.stages.front());
  if (call.gradients) {
    kernels::RowParams rows = row_params(call, params, variant.modifies());
    rows.beside_map = variant.mapped();
    rows.sums = placed.sums;
    rows.sum_vectors = placed.sum_bytes / kernels::kVectorBytes;
    pass(Job::prepare).over_rows(rows);
  }

  const std::span<const jit::Kernel> own = kernels.last(recipe_.stages.size());
  for (int stage = 0; stage < std::ssize(own); ++stage) {
    if (stage > 0 && recipe_.stages[stage] != recipe_.stages[stage - 1]) map_tiles(recipe_.stages[stage]);
    if (placed.tickets != nullptr) params.ticket = placed.tickets + stage;
    launch_stage(stage, easy, params, own[stage], stream);
  }

  if (has(Job::merge)) pass(Job::merge).merge(params, call);
  if (!call.gradients) return;
  const kernels::RowParams rows = row_params(call, params, variant.modifies());
  if (has(Job::finish_q)) pass(Job::finish_q).over_rows(rows);
  if (has(Job::grad_sinks)) pass(Job::grad_sinks).over_heads(rows);
  for (const auto& [job, member] :
       {std::pair{Job::grad_q, &AttentionGradients::q}, std::pair{Job::grad_k, &AttentionGradients::k},
        std::pair{Job::grad_v, &AttentionGradients::v}, std::pair{Job::grad_mask, &AttentionGradients::mask}}) {
    if (has(job)) pass(job).convert(*(*easy.gradients.*member), *(*call.gradients.*member));
  }
}

}  // namespace warpfit::ops
