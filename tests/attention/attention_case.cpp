#include "attention/attention_case.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/attention/dropout.hpp"

namespace warpfit::testing {
namespace {

bool mask_keeps(std::int64_t place) { return place * 7 % 11 > 2; }

DType result_dtype(const AttentionCase& spec) { return spec.dtype == DType::e4m3 ? DType::bf16 : spec.dtype; }

Sizes of_queries(const AttentionSizes& n, std::int64_t width) { return {n.batch, n.heads, n.queries, width}; }
Sizes of_keys(const AttentionSizes& n, std::int64_t width) { return {n.batch, n.kv_heads, n.keys, width}; }

}  // namespace

Indices::Indices(const std::vector<std::int32_t>& values, int device)
    : memory_(values.size() * 4, device),
      view_(Tensor::contiguous(memory_.data(), DType::int32, {std::ssize(values)}, device)) {
  memory_.write(0, {reinterpret_cast<const std::uint8_t*>(values.data()), values.size() * 4});
}

AttentionTensors::AttentionTensors(const AttentionCase& spec, int device)
    : spec(spec),
      q(spec.dtype, of_queries(spec.sizes, spec.sizes.width), device, spec.placement),
      k(spec.dtype, of_keys(spec.sizes, spec.sizes.width), device, spec.placement),
      v(spec.dtype, of_keys(spec.sizes, spec.sizes.value_width), device, spec.placement),
      sinks(DType::fp32, {spec.sizes.heads}, device),
      slopes(DType::fp32, sinks.shape(), device),
      bias(result_dtype(spec), {spec.sizes.queries, spec.sizes.keys}, device, spec.placement),
      out(result_dtype(spec), of_queries(spec.sizes, spec.sizes.value_width), device, spec.placement),
      lse(DType::fp32, {spec.sizes.batch, spec.sizes.heads, spec.sizes.queries}, device, spec.placement),
      grad_out(result_dtype(spec), out.shape(), device, spec.placement),
      grad_lse(DType::fp32, lse.shape(), device),
      grad_q(result_dtype(spec), q.shape(), device, spec.placement),
      grad_k(result_dtype(spec), k.shape(), device, spec.placement),
      grad_v(result_dtype(spec), v.shape(), device, spec.placement),
      grad_sinks(DType::fp32, sinks.shape(), device),
      grad_bias(result_dtype(spec), bias.shape(), device, spec.placement),
      keep_(count_of(bias.shape()), device) {
  std::mt19937 random(spec.seed);
  for (const TestTensor* each : {&q, &k, &v, &sinks, &bias, &grad_out, &grad_lse}) each->fill_uniform(random, -2, 2);
  slopes.fill_uniform(random, 0, 0.1);
  args = {.forward = {q.view(), k.view(), v.view(), out.view(), lse.view(), {}, spec.options},
          .grad_out = grad_out.view(),
          .grad_lse = grad_lse.view(),
          .grad_q = grad_q.view(),
          .grad_k = grad_k.view(),
          .grad_v = grad_v.view()};
  AttentionOptions& options = args.forward.options;
  if (spec.alibi) options.alibi_slopes = slopes.view();
  if (spec.sinks) std::tie(options.sinks, args.grad_sinks) = std::pair{sinks.view(), grad_sinks.view()};
  if (spec.mask == DType::boolean) {
    Bytes keep(count_of(bias.shape()));
    for (std::int64_t i = 0; i < std::ssize(keep); ++i) keep[i] = mask_keeps(i) ? 1 : 0;
    keep_.write(0, keep);
    options.mask = Tensor::contiguous(keep_.data(), DType::boolean, {spec.sizes.queries, spec.sizes.keys}, device);
  } else if (spec.mask) {
    std::tie(options.mask, args.grad_mask) = std::pair{bias.view(), grad_bias.view()};
  }
}

bool AttentionTensors::has_backward() const {
  return spec.dtype != DType::e4m3 && !args.forward.options.sequences.page_table;
}

void AttentionTensors::run() const {
  attention(args.forward);
  if (has_backward()) attention_backward(args);
}

AttentionAnswers AttentionTensors::expected() const {
  const AttentionSizes& n = spec.sizes;
  const AttentionOptions& options = spec.options;
  const auto score = [&, slope = slopes.values(), added = bias.values()](double dot, const Pair& pair) {
    const std::int64_t ahead =
        pair.key - pair.query - (options.alignment == Alignment::top_left ? 0 : n.keys - n.queries);
    if ((options.causal && ahead > 0) || ahead > options.window.right.value_or(ahead)) return kHidden;
    if (-ahead > options.window.left.value_or(-ahead)) return kHidden;
    if (spec.mask == DType::boolean && !mask_keeps(pair.query * n.keys + pair.key)) return kHidden;
    double value = options.scale ? dot * *options.scale : dot / std::sqrt(n.width);
    if (options.softcap) value = *options.softcap * std::tanh(value / *options.softcap);
    if (spec.alibi) value -= slope[pair.head] * static_cast<double>(std::abs(ahead));
    if (args.grad_mask) value += added[pair.query * n.keys + pair.key];
    return extra(value, pair);
  };
  // The Python tests check the pattern itself, against a Philox of their own.
  const kernels::DropoutPattern pattern(options.dropout.probability, options.dropout.seed, options.dropout.offset);
  const auto factor = [&](const Pair& pair) { return pattern.factor(pair.batch, pair.head, pair.query, pair.key); };
  return answers_to({n, q.values(), k.values(), v.values(), spec.sinks ? sinks.values() : Values{}, grad_out.values(),
                     grad_lse.values(), score, factor});
}

::testing::AssertionResult AttentionTensors::is_right() const {
  const AttentionAnswers answers = expected();
  Values bias_sums(count_of(bias.shape()));
  for (std::size_t i = 0; i < answers.grad_scores.size(); ++i)
    bias_sums[i % bias_sums.size()] += answers.grad_scores[i];
  const bool backward = has_backward();
  for (const auto& [name, written, actual, wanted] :
       {std::tuple{"out", true, &out, &answers.out},
        {"lse", true, &lse, &answers.lse},
        {"grad_q", backward, &grad_q, &answers.grad_q},
        {"grad_k", backward, &grad_k, &answers.grad_k},
        {"grad_v", backward, &grad_v, &answers.grad_v},
        {"grad_sinks", backward && spec.sinks, &grad_sinks, &answers.grad_sinks},
        {"grad_mask", backward && args.grad_mask, &grad_bias, &bias_sums}}) {
    if (!written) continue;
    const DType dtype = actual == &lse ? DType::fp32 : result_dtype(spec);
    if (auto result = is_close(actual->values(), *wanted, dtype); !result) return result << " in " << name;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult AttentionTensors::runs_right() const {
  run();
  return is_right();
}

::testing::AssertionResult is_close(const Values& actual, const Values& expected, DType dtype) {
  double largest = 1;
  for (const double value : expected) largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  const double limit = largest * (dtype == DType::bf16 ? 0x1p-7 : (dtype == DType::fp16 ? 0x1p-10 : 0x1p-18));
  const auto finite = [](Values values) {
    std::ranges::replace(values, kHidden, std::numeric_limits<double>::lowest());
    return values;
  };
  return matches(finite(actual), {1, std::ssize(expected), finite(expected), Values(expected.size(), limit)});
}

}  // namespace warpfit::testing
