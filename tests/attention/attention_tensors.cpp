#include "attention/attention_tensors.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

#include "attention/located.hpp"
#include "kernels/parts/types.hpp"

namespace warpfit::testing {
namespace {

/// Fills these rows of every head with values that `dtype` holds, and the others with NaN.
void fill_rows(const TestTensor& tensor, const std::vector<std::int64_t>& rows, DType dtype, std::mt19937& random) {
  const Sizes& shape = tensor.shape();
  Values values(count_of(shape), NAN);
  const auto draw = [&] {
    const double value = static_cast<double>(random()) * 0x1p-30 - 2;
    return dtype == tensor.view().dtype ? value : decode(dtype, encode(dtype, value));
  };
  for (const std::int64_t row : rows) {
    for (std::int64_t head = 0; head < shape[1]; ++head) {
      std::generate_n(&values[(row + head * shape[2]) * shape[3]], shape[3], draw);
    }
  }
  tensor.fill(values);
}

Sizes without_last(const Sizes& shape) { return {shape.begin(), shape.end() - 1}; }

/// A tensor that only a backward call touches.
TestTensor gradient_of(const TestTensor& input, const AttentionCase& spec) {
  return {spec.result_dtype(), spec.has_backward() ? input.shape() : Sizes{0}, input.view().device, spec.placement};
}

}  // namespace

Indices::Indices(const Integers& values, int device, DType dtype)
    : memory_(values.size() * size_of(dtype), device),
      view_(Tensor::contiguous(memory_.data(), dtype, {std::ssize(values)}, device)) {
  Bytes bytes(values.size() * size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::int64_t value = values[i];
    std::memcpy(&bytes[i * size_of(dtype)], &value, size_of(dtype));
  }
  memory_.write(0, bytes);
}

AttentionTensors::AttentionTensors(AttentionCase wanted, int device)
    : spec(std::move(wanted)),
      sequences(spec.sequences()),
      q(spec.dtype, spec.shape_of_queries(spec.sizes.width), device, spec.placement),
      k(spec.kv_dtype(), spec.shape_of_keys(spec.sizes.width), device,
        spec.repeated_keys ? Placement{Arrangement::repeated} : spec.placement),
      v(spec.kv_dtype(), spec.shape_of_keys(spec.sizes.value_width), device, spec.placement),
      sinks(DType::fp32, {spec.sizes.heads}, device),
      slopes(DType::fp32, sinks.shape(), device),
      bias(spec.mask.value_or(DType::boolean) == DType::boolean ? DType::fp32 : *spec.mask, spec.shape_of_mask(),
           device, spec.placement),
      learned(DType::fp32, {kLearnedValues}, device),
      q_descale(DType::fp32, {spec.sizes.batch, spec.sizes.kv_heads}, device),
      k_descale(DType::fp32, q_descale.shape(), device),
      v_descale(DType::fp32, q_descale.shape(), device),
      out(spec.result_dtype(), spec.shape_of_queries(spec.sizes.value_width), device, spec.placement),
      lse(DType::fp32, without_last(q.shape()), device, spec.placement),
      max_scores(DType::fp32, lse.shape(), device),
      grad_out(gradient_of(out, spec)),
      grad_lse(DType::fp32, lse.shape(), device),
      grad_q(gradient_of(q, spec)),
      grad_k(gradient_of(k, spec)),
      grad_v(gradient_of(v, spec)),
      grad_sinks(DType::fp32, sinks.shape(), device),
      grad_bias(gradient_of(bias, spec)),
      grad_learned(DType::fp32, learned.shape(), device) {
  args = {.forward = {q.view(), k.view(), v.view(), out.view(), {}, {}, spec.options},
          .grad_out = grad_out.view(),
          .grad_q = grad_q.view(),
          .grad_k = grad_k.view(),
          .grad_v = grad_v.view(),
          .deterministic = spec.deterministic};
  AttentionOptions& options = args.forward.options;
  args.forward.lse = lse.view();
  if (spec.lse) args.grad_lse = grad_lse.view();
  if (spec.max_scores) args.forward.max_scores = max_scores.view();
  if (spec.alibi) options.alibi_slopes = slopes.view();
  if (spec.sinks) std::tie(options.sinks, args.grad_sinks) = std::pair{sinks.view(), grad_sinks.view()};
  if (spec.dropout_state) options.dropout.state = hold({kSeedShift, kOffsetShift}, DType::int64);
  if (spec.dtype == DType::e4m3) options.q_descale = q_descale.view();
  if (spec.kv_dtype() == DType::e4m3) {
    std::tie(options.k_descale, options.v_descale) = std::pair{k_descale.view(), v_descale.view()};
  }
  fill_inputs();
  set_sequences();
  if (spec.mask) set_mask();
  if (spec.block_queries > 0) set_blocks();
  set_functions();
}

Tensor AttentionTensors::hold(const Integers& values, DType dtype) {
  return held_.emplace_back(values, q.view().device, dtype).view();
}

void AttentionTensors::fill_inputs() {
  std::vector<std::int64_t> query_rows;
  std::vector<std::int64_t> key_rows;
  for (const SequenceRows& each : sequences) {
    for (std::int64_t i = 0; i < each.queries; ++i) query_rows.push_back(each.first_query + i);
    key_rows.insert(key_rows.end(), each.keys.begin(), each.keys.end());
  }
  std::mt19937 random(spec.seed);
  fill_rows(q, query_rows, spec.dtype, random);
  fill_rows(k, key_rows, spec.kv_dtype(), random);
  if (spec.repeated_keys) k.fill_uniform(random, -2, 2);
  fill_rows(v, key_rows, spec.kv_dtype(), random);
  if (spec.has_backward()) fill_rows(grad_out, query_rows, spec.dtype, random);
  for (const TestTensor* each : {&sinks, &learned, &grad_lse}) each->fill_uniform(random, -2, 2);
  slopes.fill_uniform(random, 0, 0.1);
  for (const TestTensor* each : {&q_descale, &k_descale, &v_descale}) each->fill_uniform(random, 0.5, 1.5);
}

void AttentionTensors::set_sequences() {
  Sequences& given = args.forward.options.sequences;
  const DType dtype = spec.seed % 4 == 3 ? DType::int64 : DType::int32;
  if (!spec.q_offsets.empty()) given.q_offsets = hold(spec.q_offsets, dtype);
  if (!spec.kv_offsets.empty()) given.kv_offsets = hold(spec.kv_offsets, dtype);
  if (!spec.kv_lengths.empty()) given.kv_lengths = hold(spec.kv_lengths, dtype);
  if (spec.page_size == 0) return;
  given.page_table = Tensor::contiguous(hold(spec.page_table(), dtype).data, dtype,
                                        {spec.sizes.batch, spec.pages_per_sequence()}, q.view().device);
}

void AttentionTensors::set_mask() {
  const Sizes& shape = bias.shape();
  const bool is_boolean = spec.mask == DType::boolean;
  std::mt19937 random(spec.seed + 1);
  added_ = is_boolean ? Values(count_of(shape)) : bias.fill_uniform(random, -2, 2).values();
  // A score function would make NaN of an added -inf.
  const bool hides = is_boolean || spec.score_function == ScoreFunction::none;
  for (std::int64_t i = 0; hides && i < std::ssize(added_); ++i) {
    const std::int64_t row = i / shape[3];
    // Some rows keep nothing, and some nothing of their first tiles.
    if (random() % 4 == 0 || row % 50 == 5 || (row % 7 == 1 && i % shape[3] < 140)) added_[i] = kHidden;
  }
  if (!is_boolean) {
    std::tie(args.forward.options.mask, args.grad_mask) = std::pair{bias.fill(added_).view(), grad_bias.view()};
    return;
  }
  Integers keep(added_.size());
  std::ranges::transform(added_, keep.begin(), [](double value) { return value == kHidden ? 0 : 3; });
  args.forward.options.mask = Tensor::contiguous(hold(keep, DType::boolean).data, DType::boolean,
                                                 {shape[0], shape[1], shape[2], shape[3]}, q.view().device);
}

void AttentionTensors::set_blocks() {
  const std::int64_t rows = kernels::ceil_div(spec.sizes.queries, spec.block_queries);
  const std::int64_t columns = kernels::ceil_div(spec.kv_capacity(), spec.block_keys);
  Integers table(spec.sizes.heads * rows * columns);
  for (std::int64_t i = 0; i < std::ssize(table); ++i) {
    table[i] = static_cast<std::int32_t>(coverage_of(i / columns / rows, i / columns % rows, i % columns));
  }
  const Tensor coverage = Tensor::contiguous(hold(table, DType::boolean).data, DType::boolean,
                                             {spec.sizes.heads, rows, columns}, q.view().device);
  args.forward.options.blocks = {coverage, spec.block_queries, spec.block_keys};
}

void AttentionTensors::set_functions() {
  using expr::batch, expr::Captured, expr::head, expr::key, expr::query, expr::score;
  AttentionOptions& options = args.forward.options;
  if (spec.score_function == ScoreFunction::distance) {
    options.score_mod = score() - Captured(slopes.view())(head()) * expr::abs(key() - query()) * expr::scalar(0.25);
  } else if (spec.score_function == ScoreFunction::learned) {
    expr::Array array = expr::Array::of(learned.view());
    array.gradient = static_cast<float*>(grad_learned.view().data);
    options.score_mod = expr::sin(score()) + Captured(array)((query() + key() + head() + batch()) % kLearnedValues);
  }
  if (spec.mask_function == MaskFunction::earlier) {
    options.mask_mod = key() < query() - expr::scalar(2);
  } else if (spec.mask_function == MaskFunction::dilated) {
    options.mask_mod = (query() + key() + batch()) % (head() + 2) == 0;
  } else if (spec.mask_function == MaskFunction::documents) {
    Integers numbers(std::max(spec.sizes.queries, spec.kv_capacity()));
    for (std::int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = document_of(i);
    const Captured documents(hold(numbers));
    options.mask_mod = documents(query()) == documents(key());
  }
}

void AttentionTensors::prepare(Direction direction, const ExpectedTensors& answers) const {
  if (direction == Direction::forward) {
    for (const TestTensor* each : {&out, &lse, &max_scores}) each->fill_with_nan();
    return;
  }
  out.fill(answers.out.values);
  lse.fill(answers.lse.values);
  // That is what autograd sends back to a query with no key.
  Values by_lse = grad_lse.values();
  for (std::size_t i = 0; i < by_lse.size(); ++i) by_lse[i] = answers.lse.values[i] == kHidden ? NAN : by_lse[i];
  grad_lse.fill(by_lse);
  for (const TestTensor* each : {&grad_q, &grad_k, &grad_v, &grad_sinks, &grad_bias}) each->fill_with_nan();
  grad_learned.fill(Values(kLearnedValues));
}

::testing::AssertionResult AttentionTensors::is_right(Direction direction, const ExpectedTensors& answers) const {
  const bool forward = direction == Direction::forward;
  std::string faults;
  for (const auto& [name, written, actual, wanted] :
       {std::tuple{"out", forward, &out, &answers.out},
        {"lse", forward && spec.lse, &lse, &answers.lse},
        {"max_scores", forward && spec.max_scores, &max_scores, &answers.max_scores},
        {"grad_q", !forward && args.grad_q, &grad_q, &answers.grad_q},
        {"grad_k", !forward && args.grad_k, &grad_k, &answers.grad_k},
        {"grad_v", !forward && args.grad_v, &grad_v, &answers.grad_v},
        {"grad_sinks", !forward && spec.sinks, &grad_sinks, &answers.grad_sinks},
        {"grad_mask", !forward && args.grad_mask, &grad_bias, &answers.grad_mask},
        {"captured gradient", !forward && spec.score_function == ScoreFunction::learned, &grad_learned,
         &answers.grad_learned}}) {
    if (written) faults += faults_in(name, *actual, *wanted);
  }
  return faults.empty() ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << spec << faults;
}

::testing::AssertionResult AttentionTensors::runs_right() const {
  const ExpectedTensors answers = expected(spec.has_backward() ? Direction::backward : Direction::forward);
  attention(args.forward);
  if (const auto result = is_right(Direction::forward, answers); !result || !spec.has_backward()) return result;
  grad_learned.fill(Values(kLearnedValues));
  attention_backward(args);
  return is_right(Direction::backward, answers);
}

}  // namespace warpfit::testing
