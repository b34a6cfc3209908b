#include "ops/model/recorder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ops/attention/describe.hpp"
#include "ops/attention/problem.hpp"
#include "ops/linear/describe.hpp"
#include "ops/norm/problem.hpp"
#include "ops/rotary/problem.hpp"
#include "ops/row_slices.hpp"

namespace warpfit::ops::model {
namespace {

double ratio(std::int64_t part, std::int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

void set_padding(AttentionArgs& args, const AttentionUse& use, DType dtype) {
  AttentionOptions& options = args.options;
  const auto integers = [](std::int64_t count) { return Tensor::contiguous(nullptr, DType::int32, {count}); };
  if (use.kept == Keys::packed) {
    options.sequences = {.q_offsets = integers(use.planned_batch + 1),
                         .kv_offsets = integers(use.planned_batch + 1),
                         .longest_q = use.longest,
                         .longest_kv = use.longest};
  }
  if (use.kept == Keys::lengths) options.sequences.kv_lengths = integers(use.batch);
  if (use.kept == Keys::boolean_mask || use.kept == Keys::additive_mask) {
    options.mask = Tensor::contiguous(nullptr, use.kept == Keys::additive_mask ? dtype : DType::boolean,
                                      {use.batch, 1, 1, use.keys});
  }
}

}  // namespace

void Recorder::add(Step step) {
  const auto same =
      std::ranges::find_if(steps_, [&](const Step& it) { return it.name == step.name && it.problem == step.problem; });
  if (same == steps_.end()) {
    steps_.push_back(std::move(step));
  } else {
    ++same->calls;
  }
}

void Recorder::unplanned(const std::string& name, double values, int launches) {
  const int passes = trains_ ? 2 : 1;
  const double bytes = passes * values * size_of(dtype_);
  add({.name = name,
       .problem = fmt::format("moves about {:.{}f} MB", bytes / 1e6, bytes < 1e7 ? 2 : 0),
       .unplanned = {.bytes = bytes, .bandwidth_share = 0.7, .launches = passes * launches}});
}

void Recorder::attention(const AttentionUse& use) {
  const bool packed = use.kept == Keys::packed;
  const auto heads = [&](std::int64_t count, std::int64_t length, std::int64_t width) {
    return packed ? floats({1, count, use.batch * length, width}) : floats({use.batch, count, length, width});
  };
  AttentionArgs args{
      .q = heads(model_.heads, use.queries, model_.head_size),
      .k = heads(model_.kv_heads, use.keys, model_.head_size),
      .v = heads(model_.kv_heads, use.keys, model_.value_size),
      .out = heads(model_.heads, use.queries, model_.value_size),
      .options = {.causal = model_.causal, .window = {use.window, model_.causal ? std::nullopt : use.window}}};
  args.lse = Tensor::contiguous(nullptr, DType::fp32, {args.q.shape[0], model_.heads, args.q.shape[2]});
  if (model_.softcap) args.options.softcap = 1;
  if (model_.sinks) args.options.sinks = floats({model_.heads});
  if (trains_ && model_.attention_dropout) args.options.dropout.probability = 0.5F;
  set_padding(args, use, dtype_);

  std::string words = fmt::format("{} x {}/{} heads x {}/{} x {}, {}", use.batch, model_.heads, model_.kv_heads,
                                  use.queries, use.keys, model_.head_size, name_of(dtype_));
  if (model_.causal) words += ", causal";
  if (use.window) words += fmt::format(", window {}", *use.window);
  const auto record = [&](const std::string& name, const AttentionProblem& problem) {
    const double keys = use.window && *use.window < use.keys ? 1 : ratio(use.keys, problem.kv_length);
    add({.name = name,
         .problem = words,
         .job = job_for(problem),
         .share = ratio(use.batch, problem.batch) * ratio(use.queries, problem.q_length) * keys});
  };
  record("attention", problem_of(call_of(args, Purpose::plan)));
  if (!trains_) return;
  const AttentionGradArgs gradients{.forward = args,
                                    .grad_out = args.out,
                                    .grad_q = args.q,
                                    .grad_k = args.k,
                                    .grad_v = args.v,
                                    .grad_sinks = args.options.sinks};
  record("attention, gradients", problem_of(call_of(gradients, Purpose::plan)));
}

void Recorder::norm(const std::string& name, bool centered, std::int64_t rows, std::int64_t columns) {
  using namespace norm_slot;
  check_size("batch x seq x heads", rows);
  const Layout matrix = layout_of(matrix_of(floats({rows, columns})));
  const Layout row = layout_of(matrix_of(floats({columns})));
  const std::string words = fmt::format("{} x {}, {}", rows, columns, name_of(dtype_));
  NormProblem problem{centered ? NormKind::layer : NormKind::rms, row_bucket(rows), columns};
  problem.at[kX] = problem.at[kOut] = matrix;
  problem.at[kWeight] = row;
  if (model_.norm_bias) problem.at[kBias] = row;
  add({name, words, job_asking(norm_request, problem)});
  if (!trains_) return;

  problem.kind = centered ? NormKind::layer_backward : NormKind::rms_backward;
  problem.at[kGradOut] = matrix;
  problem.at[kWeightTotals] =
      layout_of(matrix_of(Tensor::contiguous(nullptr, DType::fp32, {teams_with_totals(rows, columns), columns})));
  if (std::exchange(problem.at[kBias], std::nullopt)) problem.at[kBiasTotals] = problem.at[kWeightTotals];
  add({name + ", gradients", words, job_asking(norm_request, problem)});
}

void Recorder::rotary(std::int64_t tokens) {
  const Tensor heads = floats({tokens, model_.heads + model_.kv_heads, model_.head_size});
  const Tensor table = floats({tokens, model_.head_size / 2});
  const RotaryArgs args{.x = heads, .out = heads, .cos = table, .sin = table};
  const Step step{"rotary", fmt::format("{} x {} x {}, {}", tokens, heads.shape[1], model_.head_size, name_of(dtype_)),
                  job_asking(rotary_request, problem_of(args, call_of(args)))};
  add(step);
  if (trains_) add(step);
}

}  // namespace warpfit::ops::model
