#include "ops/attention/compiled/pass.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>
#include <string_view>

#include "ops/attention/compiled/params.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

using kernels::ceil_div;
using kernels::u32;
using kernels::u64;

struct PassText {
  std::string_view name;
  std::string_view header;
  std::string_view kernel;  ///< With {0} for the features, {1} and {2} for the accesses, and {3} for the option.
  std::string_view params;
  int threads = kernels::kPassThreads;
};

/// In the order of `Pass::Kind`.
constexpr auto kTexts = std::to_array<PassText>({
    {"convert", "convert", "Convert<{0}, {1}, {2}, bool({3})>", "ConvertParams"},
    {"transpose_values", "transpose", "TransposeValues<{0}, bool({3})>", "TransposeParams"},
    {"merge", "merge", "Merge<{0}, {1}>", "MergeParams"},
    {"prepare_rows", "rows", "PrepareRows<{0}, {1}, {2}, {3}>", "RowParams"},
    {"finish_queries", "rows", "FinishQueries<{0}, {1}, bool({3})>", "RowParams"},
    {"sink_gradients", "rows", "SinkGradients<{0}>", "RowParams", kernels::kSinkThreads},
});

std::string literal(const kernels::Access& access) {
  return fmt::format("Access{{{}, {}}}", access.vectors, ops::literal(access.type));
}

kernels::Extent extent_of(std::int64_t batch, std::int64_t heads, std::int64_t rows, std::int64_t columns) {
  const std::int64_t octets = divide_up(columns, kernels::kOctet);
  return {static_cast<u64>(batch * heads * rows * octets), static_cast<u32>(heads), static_cast<u32>(rows),
          static_cast<u32>(octets)};
}

kernels::Extent extent_of(const HeadGrid& grid) {
  return extent_of(grid.batch(), grid.heads(), grid.rows(), grid.columns());
}

}  // namespace

jit::Source source_of(const Pass& pass, FeatureSet features) {
  const PassText& text = kTexts.at(static_cast<std::size_t>(pass.kind));
  // What a pass cannot use stays out of its source, so that more chips share the image.
  const kernels::Features has = features_of(features.within({Feature::bf16_tensor_cores, Feature::dependent_launch}));
  return source_of(Instantiation{.entry = fmt::format("warpfit_attention_{}", text.name),
                                 .header = fmt::format("kernels/attention/passes/{}.cuh", text.header),
                                 .kernel = fmt::format(fmt::runtime(text.kernel), literal(has), literal(pass.first),
                                                       literal(pass.second), pass.option),
                                 .params = text.params,
                                 .threads = text.threads,
                                 .instructions = with_wait_if_dependent({"st.global"}, features)});
}

kernels::RowParams row_params(const AttentionCall& call, const kernels::AttentionParams& params, bool modifies) {
  return {.backward = params.backward,
          .sequences = params.sequences,
          .out = params.out,
          .lse = params.lse,
          .grad_lse = device_grid(call.gradients->lse),
          .sinks = params.sinks,
          .grad_sinks = device_grid(call.gradients->sinks),
          .heads = static_cast<kernels::u32>(params.heads),
          .head_size = static_cast<int>(call.q.columns()),
          .value_size = static_cast<int>(call.v.columns()),
          .scale = params.scale,
          .shift_unit = modifies ? 1 : std::numbers::log2e_v<float>};
}

void PassLauncher::launch(std::uint64_t threads, const void* params, int block) const {
  const auto blocks = static_cast<unsigned>(ceil_div<std::uint64_t>(threads, block));
  kernel_.launch({.grid = {blocks, 1, 1}, .threads = block, .dependent = dependent_}, params, stream_);
}

void PassLauncher::convert(const HeadGrid& from, const HeadGrid& to) const {
  const kernels::ConvertParams params{.from = device_grid(from),
                                      .to = device_grid(to),
                                      .extent = extent_of(to),
                                      .from_columns = static_cast<int>(from.columns()),
                                      .to_columns = static_cast<int>(to.columns()),
                                      .batch_parts = static_cast<int>(from.batch() / to.batch()),
                                      .head_parts = static_cast<int>(from.heads() / to.heads())};
  launch(params.extent.count, &params);
}

void PassLauncher::transpose_values(const HeadGrid& from, const HeadGrid& to,
                                    const kernels::SequenceParams& sequences) const {
  const std::int64_t atoms = to.columns() / kernels::kRowAtom;
  const kernels::TransposeParams params{
      .from = device_grid(from),
      .to = device_grid(to),
      .sequences = sequences,
      .extent = extent_of(to.batch(), to.heads(), divide_up(atoms, kernels::kAtomsAbreast), to.rows()),
      .atoms = static_cast<int>(atoms)};
  launch(params.extent.count * kernels::kAtomsAbreast, &params);
}

void PassLauncher::merge(const kernels::AttentionParams& params, const AttentionCall& call) const {
  const unsigned rounds = ceil_div(params.splits, kernels::kPartsInFlight);
  const kernels::MergeParams merge{
      .parts = {params.out, params.lse, params.max_scores},
      .whole = {device_grid(call.out), device_grid(call.lse), device_grid(call.max_scores)},
      .sinks = device_grid(call.sinks),
      .sequences = params.sequences,
      .extent = extent_of(call.out),
      .columns = static_cast<int>(call.out.columns()),
      .splits = params.splits,
      .sharers = std::min(static_cast<int>(std::bit_ceil(rounds)), kernels::kWarp)};
  launch(merge.extent.count * merge.sharers, &merge);
}

void PassLauncher::over_rows(const kernels::RowParams& params) const {
  constexpr u64 kMostClearedByThread = 16;
  const u64 atoms = params.backward.padded_rows / kernels::kRowAtom * params.heads;
  launch(std::max(atoms * kernels::kAtomThreads, params.sum_vectors / kMostClearedByThread), &params);
}

void PassLauncher::over_heads(const kernels::RowParams& params) const {
  launch(u64{params.heads} * kernels::kSinkThreads, &params, kernels::kSinkThreads);
}

}  // namespace warpfit::ops
