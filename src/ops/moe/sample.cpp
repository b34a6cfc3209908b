#include "ops/moe/sample.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "ops/linear/sample_math.hpp"
#include "ops/moe/arguments.hpp"

namespace warpfit::ops {
namespace {

Layout aligned(DType dtype) { return {dtype, Order::row_major, 16}; }

/// For a tensor of rank 2, or of rank 3 with groups.
void point(Tensor& tensor, const Matrix& matrix) {
  tensor.data = matrix.data;
  tensor.strides[0] = matrix.group_stride;
  tensor.strides[tensor.rank - 2] = matrix.row_stride;
  tensor.strides[tensor.rank - 1] = matrix.column_stride;
}

void point(Operand& operand, const ScaledMatrix& matrix) {
  auto* quantized = std::get_if<Quantized>(&operand);
  point(quantized ? quantized->data : std::get<Tensor>(operand), matrix.values);
  if (quantized) point(quantized->scales, matrix.scales);
  if (quantized && quantized->global_scale) point(*quantized->global_scale, matrix.global_scale);
}

}  // namespace

MoeSample::MoeSample(SampleMemory& memory, const MoeShape& shape, const Device& device, std::int64_t products)
    : shape_(shape),
      args_(args_for(shape, memory.ordinal())),
      quantizes_(problems_of(args_, device).back().quantize_input),
      x_(memory, random_, {aligned(shape.dtype)}, shape.tokens, shape.hidden, 1),
      weights_(memory, place(aligned(shape.dtype), shape.tokens, shape.top_k),
               [&] { return random_.between(0, 2) / std::sqrt(static_cast<float>(shape.top_k)); }),
      gate_up_(project(memory, 2 * shape.intermediate, shape.hidden)),
      down_(project(memory, shape.hidden, shape.intermediate)),
      out_(memory, place(aligned(shape.dtype), shape.tokens, shape.hidden)),
      checked_tokens_(
          spread(random_, shape.tokens, divide_up(products / shape.top_k / shape.hidden + 1, 3 * shape.intermediate))) {
  const std::span<std::byte> ids = memory.allocate(turns() * shape.tokens * shape.top_k * sizeof(int));
  ids_.resize(ids.size() / sizeof(int));
  std::ranges::generate(ids_, [&] { return static_cast<int>(random_.below(shape.experts)); });
  memory.fill(ids, std::as_bytes(std::span(ids_)));

  args_.expert_ids.data = ids.data();
  point(args_.x, x_.matrix().values);
  point(args_.expert_weights, weights_.matrix());
  point(args_.gate_up, gate_up_.weight.matrix());
  point(args_.down, down_.weight.matrix());
  point(args_.out, out_.matrix());
  if (!shape.bias) return;
  point(*args_.gate_up_bias, gate_up_.bias->matrix());
  point(*args_.down_bias, down_.bias->matrix());
}

MoeSample::Projection MoeSample::project(SampleMemory& memory, std::int64_t rows, std::int64_t columns) {
  const OperandLayout layout = shape_.format ? usual_layout(*shape_.format) : OperandLayout{aligned(shape_.dtype)};
  Projection projection{layout,
                        rows,
                        SampleOperand(memory, random_, layout, rows, columns,
                                      3 / std::sqrt(static_cast<float>(columns)), 1, {}, shape_.experts),
                        {}};
  if (shape_.bias) {
    projection.bias.emplace(memory, place(aligned(shape_.dtype), shape_.experts, rows),
                            [&] { return random_.between(-1, 1); });
  }
  return projection;
}

MoeArgs MoeSample::call(int turn) const {
  MoeArgs args = args_;
  args.expert_ids.data = static_cast<int*>(args.expert_ids.data) + (turn * shape_.tokens * shape_.top_k);
  return args;
}

std::vector<double> MoeSample::multiply(std::vector<double> x, const Projection& by, int expert) const {
  for (std::size_t first = 0; quantizes_ && first < x.size(); first += kScaleBlock) {
    round_to_format(by.layout, std::span(x).subspan(first, std::min<std::size_t>(kScaleBlock, x.size() - first)));
  }
  std::vector<double> sums(by.rows);
  std::vector<double> weights(x.size());
  for (std::int64_t row = 0; row < by.rows; ++row) {
    by.weight.read(row, 0, weights, expert);
    sums[row] = std::transform_reduce(x.begin(), x.end(), weights.begin(), by.bias ? by.bias->at(expert, row) : 0.0);
  }
  return sums;
}

std::vector<double> MoeSample::expected_row(std::int64_t token) const {
  std::vector<double> x(shape_.hidden);
  std::vector<double> hidden(shape_.intermediate);
  std::vector<double> out(shape_.hidden);
  x_.read(token, 0, x);
  for (std::int64_t choice = 0; choice < shape_.top_k; ++choice) {
    const int expert = ids_[(token * shape_.top_k) + choice];
    const std::vector<double> sums = multiply(x, gate_up_, expert);
    for (std::int64_t i = 0; i < shape_.intermediate; ++i) {
      const auto [gate, up] =
          shape_.interleaved ? std::pair{2 * i, (2 * i) + 1} : std::pair{i, shape_.intermediate + i};
      const double value = activate(shape_.activation, sums[gate]) * gate_factor(shape_.activation, sums[up]);
      std::array<std::byte, sizeof(float)> rounded{};
      encode(shape_.dtype, static_cast<float>(value), rounded.data());
      hidden[i] = decode(shape_.dtype, rounded.data());
    }
    const std::vector<double> result = multiply(hidden, down_, expert);
    for (std::int64_t i = 0; i < shape_.hidden; ++i) out[i] += weights_.at(token, choice) * result[i];
  }
  return out;
}

Accuracy MoeSample::accuracy() const {
  // Three roundings. Where the hidden values are quantised, a last bit can move one to the format's next step.
  const double rounding = shape_.dtype == DType::bf16 ? 0x1p-6 : (shape_.dtype == DType::fp16 ? 0x1p-9 : 0x1p-16);
  Accuracy accuracy{.tolerance = rounding + (quantizes_ ? 0x1p-5 : 0)};
  Grid grid{checked_tokens_, std::vector<std::int64_t>(shape_.hidden)};
  std::iota(grid.columns.begin(), grid.columns.end(), 0);
  const std::vector<double> actual = out_.read(grid);
  double largest_value = 1;
  for (const std::int64_t token : checked_tokens_) {
    for (const double value : expected_row(token)) {
      const std::int64_t cell = accuracy.checked_outputs++;
      largest_value = std::max(largest_value, std::abs(value));
      const double difference =
          std::isfinite(actual[cell]) ? std::abs(actual[cell] - value) : std::numeric_limits<double>::infinity();
      if (difference <= accuracy.error) continue;
      accuracy.error = difference;
      accuracy.worst = fmt::format("out[{}, {}]", token, grid.column_of(cell));
    }
  }
  accuracy.error /= largest_value;
  return accuracy;
}

}  // namespace warpfit::ops
