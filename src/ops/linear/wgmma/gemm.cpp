#include "ops/linear/wgmma/gemm.hpp"

#include <fmt/format.h>

#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/tensor_map.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::wgmma {

kernels::EpilogueConfig epilogue_config(const LinearProblem& problem) {
  return {.out = type_of(problem.out.dtype),
          .activation = static_cast<kernels::Activation>(problem.activation),
          .gated = problem.gated,
          .has_bias = problem.bias.has_value(),
          .bias = type_of(problem.bias.value_or(Layout{}).dtype),
          .has_residual = problem.residual.has_value(),
          .residual = type_of(problem.residual.value_or(Layout{}).dtype)};
}

std::string literal(const kernels::EpilogueConfig& config) {
  return fmt::format(
      "{{.out = {}, .activation = {}, .gated = {}, .has_bias = {}, .bias = {}, .has_residual = {}, .residual = {}}}",
      ops::literal(config.out), ops::literal(config.activation), config.gated, config.has_bias,
      ops::literal(config.bias), config.has_residual, ops::literal(config.residual));
}

kernels::EpilogueParams epilogue_params(const LinearCall& call) {
  return {.out = view_of(call.out),
          .bias = view_of(call.bias.value_or(Matrix{})),
          .residual = view_of(call.residual.value_or(Matrix{})),
          .rows = static_cast<int>(call.out.rows),
          .columns = static_cast<int>(call.out.columns)};
}

kernels::OperandMaps operand_maps(const Matrix& operand, const kernels::TileConfig& tile) {
  const int depth = kernels::kRowBytes / size_of(operand.dtype);
  if (tile.transposed) return {.whole = tensor_map(transposed(operand), depth, tile.box_rows())};
  const auto rows = static_cast<int>(tile.gated ? operand.rows / 2 : operand.rows);
  const int tail = rows % tile.box_rows();
  return {.whole = rows > tail ? tensor_map(operand, tile.box_rows(), depth) : kernels::TensorMap{},
          .tail = tail > 0 ? tensor_map(operand, tail, depth) : kernels::TensorMap{}};
}

}  // namespace warpfit::ops::wgmma
