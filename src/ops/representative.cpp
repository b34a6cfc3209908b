#include "ops/representative.hpp"

#include "ops/attention/describe.hpp"
#include "ops/attention/families.hpp"
#include "ops/linear/work.hpp"
#include "ops/moe/check.hpp"
#include "ops/norm/problem.hpp"
#include "ops/quantize/work.hpp"
#include "ops/rotary/problem.hpp"
#include "ops/sample/placement.hpp"

namespace warpfit::ops {
namespace {

constexpr std::int64_t kWidth = 4096;

Layout dense(DType dtype, Order order = Order::row_major) { return {dtype, order, 16}; }

LinearProblem product(std::int64_t rows, DType dtype) {
  return {.m = rows, .n = kWidth, .k = kWidth, .x = {dense(dtype)}, .weight = {dense(dtype)}, .out = dense(dtype)};
}

LinearProblem with_fp8_weight(LinearProblem problem, bool quantize_input) {
  problem.weight = {dense(DType::e4m3), Scaling::block_128x128};
  problem.quantize_input = quantize_input;
  return problem;
}

LinearProblem with_every_option(LinearProblem problem) {
  problem.bias = problem.residual = problem.out;
  problem.activation = Activation::silu;
  problem.gated = true;
  return problem;
}

/// As in a backward pass.
LinearProblem transposed(LinearProblem problem, Order x) {
  problem.x.values.order = x;
  problem.weight.values.order = Order::column_major;
  return problem;
}

LinearProblem rotated(LinearProblem problem) {
  problem.rotation = RotationProblem{kWidth / 2, 64, dense(DType::fp32)};
  return problem;
}

LinearProblem in_format(LinearProblem problem, Format format) {
  problem.weight = usual_layout(format);
  return problem;
}

LinearProblem in_groups(LinearProblem problem, Grouping grouping) {
  problem.grouping = grouping;
  problem.groups = 8;
  problem.group_rows = row_bucket(grouping == Grouping::counts ? problem.m / 2 : problem.m / problem.groups);
  return problem;
}

LinearProblem like_gpt_oss(LinearProblem problem) {
  problem.bias = problem.out;
  problem.activation = Activation::clamped_swiglu;
  problem.gated = problem.interleaved = true;
  return in_groups(in_format(problem, Format::mxfp4), Grouping::offsets);
}

/// An image that serves several is checked on the first, so that is the most demanding.
std::vector<LinearProblem> linear_problems() {
  std::vector<LinearProblem> problems;
  for (const std::int64_t rows : {16, 4096}) {
    problems.push_back(with_every_option(product(rows, DType::bf16)));
    for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32}) problems.push_back(product(rows, dtype));
    for (const bool quantize_input : {false, true}) {
      problems.push_back(with_fp8_weight(product(rows, DType::bf16), quantize_input));
    }
    problems.push_back(with_fp8_weight(product(rows, DType::fp16), false));
  }
  for (const Order x : {Order::row_major, Order::column_major})
    problems.push_back(transposed(product(4096, DType::bf16), x));
  for (const std::int64_t rows : {16, 4096}) {
    problems.push_back(like_gpt_oss(product(rows, DType::bf16)));
    problems.push_back(in_groups(with_fp8_weight(product(rows, DType::bf16), rows > 16), Grouping::counts));
  }
  problems.push_back(in_groups(in_format(product(16, DType::fp16), Format::nvfp4), Grouping::counts));
  problems.push_back(rotated(product(4096, DType::bf16)));
  problems.push_back(in_format(product(16, DType::bf16), Format::mxfp8));
  problems.push_back(in_groups(transposed(product(4096, DType::fp16), Order::column_major), Grouping::depth));
  return problems;
}

/// They reach each image of the cutlass module, with each kind of groups, ragged edges, and K in parts.
std::vector<LinearProblem> block_scaled_problems() {
  std::vector<LinearProblem> problems;
  for (const Format format : {Format::fp8, Format::mxfp8, Format::nvfp4}) {
    LinearProblem both = in_format(product(16, DType::bf16), format);
    both.x = both.weight;
    if (format == Format::fp8) both.x.scaling = Scaling::block_1x128;
    problems.push_back(both);
    problems.push_back(in_groups(both, Grouping::counts));
    problems.push_back(in_groups(both, Grouping::segments));

    LinearProblem ragged = in_groups(both, Grouping::offsets);
    ragged.n += 8;
    ragged.k += 32;
    problems.push_back(ragged);
    ragged.n += 3;
    ragged.bias = ragged.out = {DType::fp16, Order::row_major, 2};
    ragged.quantize_input = format != Format::nvfp4;
    if (ragged.quantize_input) ragged.x = {dense(DType::fp16)};
    problems.push_back(ragged);
  }
  return problems;
}

std::vector<QuantizeProblem> quantize_problems() {
  std::vector<QuantizeProblem> problems;
  for (const Scaling scaling : {Scaling::block_1x128, Scaling::block_128x128, Scaling::per_row, Scaling::per_tensor}) {
    for (const DType dtype : {DType::bf16, DType::fp16}) {
      problems.push_back({kWidth, kWidth, dense(dtype), {dense(DType::e4m3), scaling}});
    }
  }
  for (const Format format : {Format::mxfp8, Format::mxfp4, Format::nvfp4}) {
    problems.push_back({kWidth, kWidth, dense(DType::bf16), usual_layout(format)});
  }
  return problems;
}

/// A warp to a row, and a thread block.
std::vector<NormProblem> norm_problems() {
  using namespace norm_slot;
  const auto with = [](NormKind kind, std::int64_t columns, DType dtype, std::initializer_list<int> slots) {
    NormProblem problem{kind, kWidth, columns};
    for (const int slot : slots) problem.at[slot] = dense(slot >= kWeightTotals ? DType::fp32 : dtype);
    return problem;
  };
  return {with(NormKind::layer, 768, DType::bf16, {kX, kWeight, kBias, kResidual, kOut, kSum}),
          with(NormKind::rms, kWidth, DType::fp16, {kX, kWeight, kOut}),
          with(NormKind::layer_backward, 768, DType::fp16,
               {kX, kWeight, kGradOut, kGradSum, kOut, kWeightTotals, kBiasTotals}),
          with(NormKind::rms_backward, kWidth, DType::bf16, {kX, kWeight, kGradOut, kOut, kWeightTotals})};
}

std::vector<RotaryProblem> rotary_problems() {
  return {{kWidth, 12, 96, 32, dense(DType::bf16), dense(DType::fp32), false, true},
          {kWidth, 12, 64, 32, dense(DType::fp16), dense(DType::fp16), true, false}};
}

/// Few pairs are sorted in one kernel, and many in two. Rounded rows take their scales along.
std::vector<MoeShape> moe_shapes() {
  return {{.tokens = 3, .experts = 40, .top_k = 4, .hidden = 136, .intermediate = 72, .bias = true},
          {.tokens = 701,
           .experts = 5,
           .top_k = 3,
           .hidden = 256,
           .intermediate = 128,
           .dtype = DType::fp16,
           .format = Format::fp8,
           .quantize_input = true}};
}

AttentionProblem attention_of(DType dtype, std::int64_t head_size, bool backward = false) {
  const AttentionShape shape{.heads = 8,
                             .kv_heads = 2,
                             .seq = 2048,
                             .head_dim = head_size,
                             .dtype = dtype,
                             .causal = true,
                             .backward = backward};
  return problem_of(shape);
}

AttentionProblem with_every_option(AttentionProblem problem) {
  using namespace expr;
  problem.packed = problem.softcap = problem.alibi = problem.sinks = problem.dropout = true;
  problem.score_mod = Function(score() + (key() - query()) / 64).structure();
  problem.mask_mod = Function(key() < 96 || query() - key() < 256).structure();
  return problem;
}

std::vector<AttentionProblem> attention_problems() {
  std::vector<AttentionProblem> problems;
  for (const bool backward : {false, true}) {
    problems.push_back(with_every_option(attention_of(DType::fp16, 64, backward)));
    problems.push_back(attention_of(DType::fp32, 64, backward));
    for (const DType dtype : {DType::bf16, DType::fp16}) {
      for (const std::int64_t head_size : {64, 128}) problems.push_back(attention_of(dtype, head_size, backward));
    }
  }
  problems.push_back(attention_of(DType::e4m3, 128));
  for (const std::int64_t page_size : {0, 16}) {
    AttentionProblem& decoding = problems.emplace_back(attention_of(DType::fp16, 128));
    decoding.q_length = 1;
    decoding.kv_lengths = true;
    decoding.page_size = page_size;
  }
  return problems;
}

}  // namespace

std::vector<planning::Request> representative_requests(const Device& device, const Toolchain& toolchain) {
  std::vector<planning::Request> requests;
  for (const QuantizeProblem& problem : quantize_problems()) {
    requests.push_back(quantize_request(problem, device, toolchain));
    requests.push_back(dequantize_request(problem, device, toolchain));
  }
  for (const LinearProblem& problem : linear_problems()) requests.push_back(linear_request(problem, device, toolchain));
  for (const LinearProblem& problem : block_scaled_problems()) {
    std::erase_if(requests.emplace_back(linear_request(problem, device, toolchain)).contenders,
                  [](const planning::Contender& family) { return family.origin != planning::Origin::in_module; });
  }
  for (const MoeShape& shape : moe_shapes()) requests.push_back(moe_check(shape, device, toolchain));
  for (const AttentionProblem& problem : attention_problems()) {
    requests.push_back(attention_request(problem, device, toolchain));
  }
  for (const NormProblem& problem : norm_problems()) requests.push_back(norm_request(problem, device, toolchain));
  for (const RotaryProblem& problem : rotary_problems()) requests.push_back(rotary_request(problem, device, toolchain));
  return requests;
}

}  // namespace warpfit::ops
