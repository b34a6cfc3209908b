#include "attention/reference.hpp"

#include <cmath>
#include <numeric>

namespace warpfit::testing {
namespace {

double dot(const Values& a, std::int64_t a_row, const Values& b, std::int64_t b_row, std::int64_t width) {
  return std::inner_product(&a[a_row * width], &a[a_row * width] + width, &b[b_row * width], 0.0);
}

void add(Values& to, std::int64_t to_row, double factor, const Values& from, std::int64_t row, std::int64_t width) {
  for (std::int64_t d = 0; d < width; ++d) to[to_row * width + d] += factor * from[row * width + d];
}

void answer_query(const AttentionInputs& in, std::int64_t row, AttentionAnswers& answers) {
  const AttentionSizes& n = in.sizes;
  const std::int64_t batch = row / n.queries / n.heads;
  const std::int64_t head = row / n.queries % n.heads;
  const std::int64_t first_key = (batch * n.kv_heads + head / (n.heads / n.kv_heads)) * n.keys;
  const auto pair = [&](std::int64_t key) { return Pair{batch, head, row % n.queries, key}; };
  const auto score = [&](std::int64_t key, double nudge) {
    return in.score(dot(in.q, row, in.k, first_key + key, n.width) + nudge, pair(key));
  };

  // The tests' scores are small, so nothing overflows.
  const double sink = in.sinks.empty() ? 0 : std::exp(in.sinks[head]);
  double total = sink;
  Values weights(n.keys);
  for (std::int64_t key = 0; key < n.keys; ++key) total += weights[key] = std::exp(score(key, 0));
  answers.lse[row] = std::log(total);
  if (total == 0) return;
  for (std::int64_t key = 0; key < n.keys; ++key) {
    if (weights[key] == 0) continue;
    const double share = weights[key] / total * in.factor(pair(key));
    add(answers.out, row, share, in.v, first_key + key, n.value_width);
    add(answers.grad_v, first_key + key, share, in.grad_out, row, n.value_width);
  }

  const double common = in.grad_lse[row] - dot(in.grad_out, row, answers.out, row, n.value_width);
  answers.grad_sinks[head] += sink / total * common;
  for (std::int64_t key = 0; key < n.keys; ++key) {
    if (weights[key] == 0) continue;
    const double own = in.factor(pair(key)) * dot(in.grad_out, row, in.v, first_key + key, n.value_width);
    const double gradient = answers.grad_scores[row * n.keys + key] = weights[key] / total * (own + common);
    const double slope = (score(key, 1e-5) - score(key, -1e-5)) / 2e-5;
    add(answers.grad_q, row, gradient * slope, in.k, first_key + key, n.width);
    add(answers.grad_k, first_key + key, gradient * slope, in.q, row, n.width);
  }
}

}  // namespace

AttentionAnswers answers_to(const AttentionInputs& inputs) {
  const AttentionSizes& n = inputs.sizes;
  const std::int64_t rows = n.batch * n.heads * n.queries;
  AttentionAnswers answers{
      Values(rows * n.value_width), Values(rows),    Values(inputs.q.size()), Values(inputs.k.size()),
      Values(inputs.v.size()),      Values(n.heads), Values(rows * n.keys)};
  for (std::int64_t row = 0; row < rows; ++row) answer_query(inputs, row, answers);
  return answers;
}

}  // namespace warpfit::testing
