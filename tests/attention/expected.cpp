// What a case's options mean, as the reference is told them.
#include <cmath>

#include "attention/attention_tensors.hpp"
#include "kernels/attention/dropout.hpp"

namespace warpfit::testing {
namespace {

std::int64_t learned_slot(const Pair& pair) {
  return (pair.query + pair.key + pair.head + pair.batch) % kLearnedValues;
}

bool keeps(const AttentionCase& spec, const Pair& pair) {
  if (spec.block_queries > 0) {
    const Coverage coverage = coverage_of(pair.head, pair.query / spec.block_queries, pair.key / spec.block_keys);
    if (coverage != Coverage::partial) return coverage == Coverage::full;
  }
  const MaskFunction function = spec.mask_function;
  if (function == MaskFunction::earlier) return pair.key < pair.query - 2;
  if (function == MaskFunction::documents) return document_of(pair.query) == document_of(pair.key);
  return function == MaskFunction::none || (pair.query + pair.key + pair.batch) % (pair.head + 2) == 0;
}

std::int64_t place_in(const Sizes& shape, const Pair& pair) {
  const auto along = [&](int axis, std::int64_t index) { return shape[axis] == 1 ? 0 : index; };
  return ((along(0, pair.batch) * shape[1] + along(1, pair.head)) * shape[2] + along(2, pair.query)) * shape[3] +
         along(3, pair.key);
}

Roundings roundings_of(const AttentionCase& spec) {
  if (spec.dtype == DType::fp32) return {0x1p-18, 0x1p-22};
  if (spec.dtype == DType::e4m3) return {0x1p-4, 0x1p-12};  // FP8 tensor cores sum with about 13 bits.
  // The GPU's own tanh has 11 bits.
  return {spec.dtype == DType::fp16 ? 0x1p-11 : 0x1p-8, spec.options.softcap ? 0x1p-12 : 0x1p-20};
}

/// A pair's factor, which is 1 unless the tensor is for E4M3.
auto descale_of(const AttentionSizes& n, const TestTensor& tensor, DType of) {
  return [&n, values = of == DType::e4m3 ? tensor.values() : Values{}](const Pair& pair) {
    return values.empty() ? 1 : values[pair.batch * n.kv_heads + pair.head / (n.heads / n.kv_heads)];
  };
}

auto biased_of(const AttentionTensors& t, const Values& added) {
  return [&t, &added, slopes = t.slopes.values(), of_q = descale_of(t.spec.sizes, t.q_descale, t.spec.dtype),
          of_k = descale_of(t.spec.sizes, t.k_descale, t.spec.kv_dtype()),
          scale = t.spec.options.scale.value_or(1 / std::sqrt(t.spec.sizes.width))](double dot, const Pair& pair) {
    const AttentionOptions& options = t.spec.options;
    const SequenceRows& rows = t.sequences[pair.batch];
    const std::int64_t shift = options.alignment == Alignment::top_left ? 0 : std::ssize(rows.keys) - rows.queries;
    const std::int64_t ahead = pair.key - pair.query - shift;
    if ((options.causal && ahead > 0) || ahead > options.window.right.value_or(ahead)) return kHidden;
    if (-ahead > options.window.left.value_or(-ahead)) return kHidden;
    double value = dot * scale * of_q(pair) * of_k(pair);
    if (options.softcap) value = *options.softcap * std::tanh(value / *options.softcap);
    if (t.spec.alibi) value -= slopes[pair.head] * static_cast<double>(std::abs(ahead));
    return t.spec.mask ? value + added[place_in(t.bias.shape(), pair)] : value;
  };
}

auto modified_of(const AttentionTensors& t) {
  return [&t, slopes = t.slopes.values(), table = t.learned.values()](double score, const Pair& pair) {
    if (score == kHidden || !keeps(t.spec, pair)) return kHidden;
    if (t.spec.score_function == ScoreFunction::learned) score = std::sin(score) + table[learned_slot(pair)];
    if (t.spec.score_function == ScoreFunction::distance) {
      score -= slopes[pair.head] * static_cast<double>(std::abs(pair.key - pair.query)) / 4;
    }
    return t.extra(score, pair);
  };
}

/// The Python tests check dropout's pattern itself, against a Philox of their own.
auto factor_of(const AttentionTensors& t) {
  const Dropout& dropout = t.spec.options.dropout;
  const kernels::DropoutPattern pattern(dropout.probability, dropout.seed + (t.spec.dropout_state ? kSeedShift : 0),
                                        dropout.offset + (t.spec.dropout_state ? kOffsetShift : 0));
  return [&dropout, pattern, of_v = descale_of(t.spec.sizes, t.v_descale, t.spec.kv_dtype())](const Pair& pair) {
    return of_v(pair) * (dropout.probability > 0 ? pattern.factor(pair.batch, pair.head, pair.query, pair.key) : 1);
  };
}

}  // namespace

ExpectedTensors AttentionTensors::expected(Direction direction) const {
  NoisySums by_mask(count_of(bias.shape()));
  NoisySums by_learned(kLearnedValues);
  const auto on_gradients = [&](const Pair& pair, Noisy by_biased, Noisy by_score) {
    if (spec.mask) by_mask.add(place_in(bias.shape(), pair), by_biased);
    by_learned.add(learned_slot(pair), by_score, static_cast<double>(spec.sizes.keys) / kLearnedValues + 1);
  };
  const AttentionAnswers answers =
      answers_to({q.shape(), v.shape(), sequences, q.values(), k.values(), v.values(),
                  spec.sinks ? sinks.values() : Values{}, direction == Direction::backward, grad_out.values(),
                  spec.lse ? grad_lse.values() : Values(count_of(lse.shape())), biased_of(*this, added_),
                  modified_of(*this), factor_of(*this), on_gradients, roundings_of(spec)});
  return {answers, by_mask.bounded(), by_learned.bounded()};
}

}  // namespace warpfit::testing
