#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ops/linear/epilogue.hpp"
#include "ops/linear/gemm.hpp"
#include "ops/linear/staged/candidate.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

using hardware::Refusal;
using kernels::kBandRows;
using kernels::kVectorBytes;

/// Of the FP32 sums, which masked calls with much padding make huge.
constexpr std::int64_t kMostSums = std::int64_t{1} << 28;

bool has_whole_vectors(const Layout& layout, std::int64_t columns) {
  return layout.order == Order::row_major && layout.alignment == kVectorBytes &&
         columns * size_of(layout.dtype) % kVectorBytes == 0;
}

/// A lone row's stride may be anything, and a tensor map would refuse it.
kernels::View rows_of(const Matrix& matrix) {
  const std::int64_t stride = matrix.rows > 1 ? matrix.row_stride : round_up(matrix.columns, kVectorBytes);
  return {matrix.data, stride, 1, matrix.group_stride};
}

kernels::View place_values(const ScaledMatrix& operand, const OperandLayout& layout, std::int64_t matrices,
                           Arena& arena) {
  const Matrix& given = operand.values;
  if (layout.quantized() && has_whole_vectors(layout.values, given.columns)) return rows_of(given);
  return rows_of(arena.take(DType::e4m3, given.rows, given.columns, false, matrices));
}

void place_scales(kernels::StagedOperand& operand, const kernels::StagedProduct& product, std::int64_t bands,
                  int fp32_rows, Arena& arena) {
  const bool is_fp32 = product.scale_type == kernels::Type::fp32;
  operand.band_bytes = kernels::scale_offset(product.scale_type, is_fp32 ? fp32_rows : kBandRows, 0, product.blocks);
  operand.bands = bands;
  operand.scales = static_cast<kernels::u8*>(arena.take_bytes(product.parts * bands * operand.band_bytes));
}

std::optional<Refusal> refuse_formats(const LinearProblem& problem) {
  const OperandLayout& weight = problem.weight;
  if (!weight.quantized() || weight.format() == Format::mxfp4) {
    return Refusal{"it takes only FP8, MXFP8 and NVFP4 weights", "none needed"};
  }
  if (weight.scaling == Scaling::block_1x128) {
    return Refusal{"it takes no weight with 1x128 scales", "quantise the weight in 128x128 blocks"};
  }
  const std::string_view format = parts_of(weight.format()).name;
  const std::string quantise_x = fmt::format("quantise x to {} first", format);
  if (problem.x.quantized()) {
    if (problem.x.format() == weight.format()) return std::nullopt;
    return Refusal{fmt::format("x and the weight must both be {}", format), quantise_x};
  }
  if (weight.format() == Format::nvfp4) {
    return Refusal{problem.quantize_input ? "quantize_input gives x scales beyond the range of the tensor cores' E4M3"
                                          : "its tensor cores take x only in nvfp4",
                   quantise_x};
  }
  if (problem.quantize_input) return std::nullopt;
  return Refusal{
      fmt::format("x stays in {}, and its tensor cores take only {}", name_of(problem.x.values.dtype), format),
      "pass quantize_input=true, which is less exact"};
}

}  // namespace

std::optional<Refusal> refuse_staging(const LinearProblem& problem) {
  if (auto refusal = refuse_formats(problem)) return refusal;
  if (problem.rotation) return Refusal{"it does not rotate its output", "none needed"};
  LinearProblem padded = problem;  // As the passes count them.
  padded.m = round_up(problem.m, kBandRows);
  padded.n = round_up(problem.n, kBandRows);
  padded.k = round_up(problem.k, kScaleBlock);
  return refuse_tensor_cores(padded);
}

std::optional<Refusal> refuse_sums(const LinearProblem& problem) {
  const std::int64_t matrices = problem.grouping == Grouping::counts ? problem.groups : 1;
  if (problem.m * problem.n > kMostSums / matrices) {
    return Refusal{"its FP32 sums would take more than 1 GiB", "split the call"};
  }
  return std::nullopt;
}

bool has_plain_output(const LinearProblem& problem) {
  return !problem.bias && !problem.residual && !problem.gated && problem.activation == Activation::none &&
         problem.weight.scaling != Scaling::per_row && has_whole_vectors(problem.out, problem.n);
}

int parts_of_depth(std::int64_t k, int most) {
  int parts = std::max(most, 1);
  while (parts > 1 && k % (std::int64_t{parts} * kScaleBlock) != 0) --parts;
  return parts;
}

kernels::StageParams place_staged(const LinearCall& call, const LinearProblem& problem, StagingChoice choice,
                                  Arena& arena) {
  const FormatParts format = parts_of(problem.weight.format());
  const std::int64_t k = columns_of(call.weight);
  const int parts = parts_of_depth(k, choice.most_parts);
  const std::int64_t depth = round_up(k, kVectorBytes * values_per_element(format.values)) / parts;
  kernels::StagedProduct p{.groups = call.groups,
                           .rows = static_cast<int>(call.out.rows),
                           .columns = static_cast<int>(call.weight.values.rows),
                           .parts = parts,
                           .depth = static_cast<int>(depth),
                           .blocks = static_cast<int>(divide_up(depth, block_columns(format.scaling))),
                           .value_type = type_of(format.values),
                           .scale_type = type_of(format.scales)};
  if (p.groups.kind == Grouping::none) p.groups.count = 1;
  const std::int64_t groups = p.groups.count;
  const std::int64_t matrices = p.groups.kind == Grouping::counts ? groups : 1;

  p.x.values = place_values(call.x, problem.x, matrices, arena);
  p.weight.values = place_values(call.weight, problem.weight, groups, arena);
  const std::int64_t spare_bands = p.groups.kind == Grouping::offsets ? groups : 0;
  place_scales(p.x, p, (matrices * divide_up(p.rows, kBandRows)) + spare_bands, kBandRows, arena);
  place_scales(p.weight, p, groups * divide_up(p.columns, kBandRows), 1, arena);
  p.factors = static_cast<float*>(arena.take_bytes(2 * groups * size_of(DType::fp32)));

  p.out = rows_of(choice.writes_out ? call.out : arena.take(DType::fp32, p.rows, p.columns, false, matrices * parts));
  // Only a call with no groups has parts.
  if (parts > 1) p.out_part_stride = std::exchange(p.out.group_stride, 0);

  kernels::StageParams params{p, scaled_view(call.x), scaled_view(call.weight), static_cast<int>(k)};
  if (!problem.x.quantized()) params.x.scales = {};
  if (problem.weight.scaling == Scaling::per_row) params.weight.scales = {};
  return params;
}

kernels::FinishParams finish_params(const LinearCall& call, const kernels::StagedProduct& product) {
  return {product, epilogue_of(call),
          call.weight.scaling == Scaling::per_row ? scaled_view(call.weight) : kernels::ScaledView{}};
}

}  // namespace warpfit::ops
