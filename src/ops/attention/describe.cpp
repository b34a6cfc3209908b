#include "ops/attention/describe.hpp"

#include "ops/attention/families.hpp"
#include "ops/attention/reader.hpp"
#include "ops/linear/describe.hpp"

namespace warpfit::ops {
namespace {

std::int64_t checked(std::string_view name, std::int64_t size, std::int64_t most = kLargestSize) {
  check_size(name, size, most);
  return size;
}

/// Dense, with null data.
AttentionArgs args_for(const AttentionShape& shape) {
  const std::int64_t batch = checked("batch", shape.batch.value_or(1));
  const std::int64_t heads = checked("heads", shape.heads.value_or(0));
  const std::int64_t kv_heads = checked("kv-heads", shape.kv_heads.value_or(heads));
  const std::int64_t seq = checked("seq", shape.seq.value_or(0));
  const std::int64_t kv_seq = checked("kv-seq", shape.kv_seq.value_or(seq));
  const std::int64_t width = checked("head-dim", shape.head_dim.value_or(0), kLargestHeadSize);
  if (heads % kv_heads != 0) refuse_value("kv-heads", kv_heads, fmt::format("a divisor of heads, {}", heads));
  const Tensor keys = Tensor::contiguous(nullptr, shape.dtype, {batch, kv_heads, kv_seq, width});
  const DType result = shape.dtype == DType::e4m3 ? DType::bf16 : shape.dtype;
  return {
      .q = Tensor::contiguous(nullptr, shape.dtype, {batch, heads, seq, width}),
      .k = keys,
      .v = keys,
      .out = Tensor::contiguous(nullptr, result, {batch, heads, seq, width}),
      .lse = Tensor::contiguous(nullptr, DType::fp32, {batch, heads, seq}),
      .options = {
          .causal = shape.causal, .window = shape.window, .score_mod = shape.score_mod, .mask_mod = shape.mask_mod}};
}

AttentionGradArgs with_gradients(const AttentionArgs& args) {
  return {.forward = args, .grad_out = args.out, .grad_q = args.q, .grad_k = args.k, .grad_v = args.v};
}

}  // namespace

DType attention_dtype_named(std::string_view name) {
  try {
    return dtype_named(name);
  } catch (const Error&) {
    try {
      static_cast<void>(format_named(name));
      return DType::e4m3;
    } catch (const Error&) {
      refuse_value("dtype", fmt::format("'{:.40}'", name), "fp16, bf16, fp32 or fp8");
    }
  }
}

std::string in_words(const AttentionShape& shape) {
  const AttentionArgs args = args_for(shape);
  std::string words =
      fmt::format("q {}, k and v {}, {}", in_words(shape_of(args.q)), in_words(shape_of(args.k)), name_of(shape.dtype));
  if (shape.causal) words += ", causal";
  if (shape.window.left || shape.window.right) {
    words += fmt::format(", window {},{}", shape.window.left.value_or(-1), shape.window.right.value_or(-1));
  }
  if (shape.score_mod) words += ", score_mod";
  if (shape.mask_mod) words += ", mask_mod";
  return words;
}

AttentionProblem problem_of(const AttentionShape& shape) {
  const AttentionArgs args = args_for(shape);
  if (!shape.backward) return problem_of(call_of(args, Purpose::plan));
  return problem_of(call_of(with_gradients(args), Purpose::plan));
}

Explanation explain(const AttentionShape& shape, const Machines& machines) {
  const AttentionArgs args = args_for(shape);
  return explain_on(machines, in_words(shape), [&](const Device& device, const Toolchain& toolchain) {
    return shape.backward ? warpfit::explain(with_gradients(args), device, toolchain)
                          : warpfit::explain(args, device, toolchain);
  });
}

Job job_for(const AttentionShape& shape) { return job_for(problem_of(shape)); }

Job job_for(const AttentionProblem& problem) {
  return [problem](const Device& device, const Toolchain& toolchain, Sizes sizes) {
    std::vector requests{attention_request(problem, device, toolchain)};
    if (sizes == Sizes::given) return requests;
    constexpr std::int64_t kLong = 4096;
    for (const std::int64_t queries : {kLong, std::int64_t{1}}) {
      AttentionProblem other = problem;
      other.q_length = queries;
      other.kv_length = kLong;
      if (queries > 1 && other.gradients) requests.push_back(attention_request(other, device, toolchain));
      other.gradients.reset();
      requests.push_back(attention_request(other, device, toolchain));
    }
    return requests;
  };
}

}  // namespace warpfit::ops
