#include <fmt/format.h>

#include <algorithm>

#include "ops/linear/grouped_arguments.hpp"
#include "ops/linear/work.hpp"
#include "ops/model/recorder.hpp"
#include "ops/moe/describe.hpp"
#include "ops/quantize/work.hpp"
#include "ops/row_slices.hpp"

namespace warpfit::ops::model {
namespace {

/// With fewer, the weight takes the time, however many rows a bucket has to spare.
constexpr std::int64_t kRowsThatCost = 128;

double count(std::int64_t rows, std::int64_t columns) {
  return static_cast<double>(rows) * static_cast<double>(columns);
}

std::optional<Format> format_of(const Operand& weight) {
  const auto* quantized = std::get_if<Quantized>(&weight);
  return quantized ? std::optional{quantized->format} : std::nullopt;
}

/// Every second request, from the `first`.
Job half_of(Job both, std::size_t first) {
  return [both = std::move(both), first](const Device& device, const Toolchain& toolchain, Sizes sizes) {
    std::vector<planning::Request> all = both(device, toolchain, sizes);
    std::vector<planning::Request> half;
    for (std::size_t i = first; i < all.size(); i += 2) half.push_back(std::move(all[i]));
    return half;
  };
}

}  // namespace

void Recorder::product(const std::string& name, const LinearArgs& args) {
  const auto& x = std::get<Tensor>(args.x);
  const std::int64_t rows = x.shape[0];
  const LinearShape shape{rows,
                          columns_of(args.out) * (args.gated ? 2 : 1),
                          x.shape[1],
                          dtype_,
                          format_of(args.weight),
                          args.activation,
                          args.gated,
                          args.bias.has_value(),
                          args.residual.has_value()};
  add({.name = name,
       .problem = in_words(shape) + (args.rotary ? ", rotary" : ""),
       .job = job_for(args),
       .share = rows > kRowsThatCost ? static_cast<double>(rows) / static_cast<double>(row_bucket(rows)) : 1});
}

void Recorder::linear(const Projection& projection, std::int64_t rows, const Epilogue& epilogue) {
  const std::int64_t columns = projection.n / (epilogue.gated ? 2 : 1);
  // The backward pass needs the activation's input, so the product writes that, and a second kernel does the rest.
  const bool keeps_sums = trains_ && epilogue.activation != Activation::none;
  const Epilogue fused = keeps_sums ? Epilogue{} : epilogue;
  LinearArgs args{.x = floats({rows, projection.k}),
                  .weight = projection.weight(dtype_),
                  .out = floats({rows, keeps_sums ? projection.n : columns}),
                  .activation = fused.activation,
                  .gated = fused.gated};
  if (projection.bias) args.bias = floats({projection.n});
  if (fused.residual) args.residual = args.out;
  if (fused.rotated_columns > 0) {
    const Tensor angles = Tensor::contiguous(nullptr, DType::fp32, {rows, model_.head_size / 2});
    args.rotary = {angles, angles, fused.rotated_columns};
  }
  product(projection.name, args);
  if (keeps_sums) unplanned("activations", count(rows, projection.n + columns));
  if (trains_) linear_gradients(projection, rows);
}

void Recorder::linear_gradients(const Projection& projection, std::int64_t rows) {
  const Tensor x = floats({rows, projection.k});
  const Tensor grad = floats({rows, projection.n});
  const Tensor weight = floats({projection.n, projection.k});
  if (projection.storage) {
    Checker checker(Purpose::plan);
    const ScaledTensor stored =
        check_operand(checker, "weight", {"data", "scales", "scale"}, projection.weight(dtype_));
    const QuantizeProblem problem{row_bucket(projection.n), projection.k, layout_of(matrix_of(weight)),
                                  layout_of(matrix_of(stored))};
    add({projection.name + ", decoded", fmt::format("{} x {}", projection.n, projection.k),
         job_asking(dequantize_request, problem)});
  }
  product(projection.name + ", x's gradient", {.x = grad, .weight = transposed(weight), .out = x});
  if (projection.storage) return;
  product(projection.name + ", weight's gradient", {.x = transposed(grad), .weight = transposed(x), .out = weight});
}

void Recorder::torch_linear(const Projection& projection, std::int64_t rows) {
  const int passes = trains_ ? 3 : 1;
  const double values = count(rows, projection.n + projection.k) + count(projection.n, projection.k);
  add({.name = projection.name,
       .problem = in_words(LinearShape{rows, projection.n, projection.k, dtype_}) + ", left to torch",
       .unplanned = {.bytes = passes * values * size_of(dtype_),
                     .flops = passes * 2 * count(rows, projection.n) * static_cast<double>(projection.k),
                     .unit = dtype_ == DType::fp32 ? planning::Unit::fp32_cores : planning::Unit::tensor_cores,
                     .compute_share = 0.6,
                     .launches = passes}});
}

void Recorder::experts(const Mlp& experts, std::int64_t tokens) {
  const Projection& gate_up = experts.in.front();
  const Experts& sizes = *model_.experts;
  const std::int64_t pairs = tokens * sizes.top_k;
  check_size("batch x seq x experts of a token", pairs);
  if (trains_) {
    trained_experts(gate_up, pairs);
    trained_experts(experts.out, pairs);
    // torch does these, in fp32.
    unplanned("routing", 14 * count(pairs, model_.hidden), 16);
    unplanned("activations", 11 * count(pairs, gate_up.n), 8);
    return;
  }
  const MoeShape shape{tokens,
                       sizes.count,
                       sizes.top_k,
                       model_.hidden,
                       sizes.intermediate,
                       dtype_,
                       format_of(gate_up.weight(dtype_)),
                       sizes.clamped ? Activation::clamped_swiglu : model_.activation,
                       gate_up.bias,
                       sizes.clamped};
  MoeArgs args = args_for(shape);
  args.gate_up = gate_up.weight(dtype_);
  args.down = experts.out.weight(dtype_);
  const Job both = job_for(args);
  add({gate_up.name, in_words(shape), half_of(both, 0)});
  add({experts.out.name, in_words(shape), half_of(both, 1)});
  unplanned("routing", 2 * count(pairs + tokens, model_.hidden), 8);
}

void Recorder::trained_experts(const Projection& projection, std::int64_t pairs) {
  const Tensor x = floats({pairs, projection.k});
  const Tensor out = floats({pairs, projection.n});
  const Groups groups{.offsets = Tensor::contiguous(nullptr, DType::int32, {projection.experts})};
  const Operand weight = projection.weight(dtype_);
  const std::string problem =
      in_words(GroupedShape{{pairs, projection.n, projection.k, dtype_, format_of(weight)}, projection.experts});
  add({projection.name, problem, job_for(GroupedLinearArgs{.x = x, .weight = weight, .out = out, .groups = groups})});

  const Tensor plain =
      projection.storage ? floats({projection.experts, projection.n, projection.k}) : std::get<Tensor>(weight);
  add({projection.name + ", x's gradient", problem,
       job_for(GroupedLinearArgs{.x = out, .weight = transposed(plain), .out = x, .groups = groups})});
  if (projection.storage) {
    unplanned("decoding experts", count(projection.experts * projection.n, projection.k));
    return;
  }
  const LinearCall by_depth{.x = {matrix_of(transposed(out))},
                            .weight = {matrix_of(transposed(x))},
                            .out = matrices_of(floats({projection.experts, projection.n, projection.k})),
                            .groups = {nullptr, 1, static_cast<int>(projection.experts), Grouping::depth},
                            .expected_rows = default_group_rows(Grouping::offsets, pairs, projection.experts)};
  add({projection.name + ", weight's gradient", problem, job_asking(linear_request, problem_of(by_depth))});
}

}  // namespace warpfit::ops::model
