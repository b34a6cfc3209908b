#include "ops/linear/wgmma/gemm.hpp"

#include <algorithm>
#include <array>

#include "ops/compiled/tensor_map.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::wgmma {
namespace {

/// The axes are (column, row, half, group).
kernels::TensorMap grouped_map(const Matrix& matrix, std::int64_t half_stride, int groups, int box_rows,
                               int box_columns) {
  const std::int64_t bytes = size_of(matrix.dtype);
  return tensor_map(matrix.data, matrix.dtype,
                    std::array{MapAxis{matrix.columns, bytes, box_columns},
                               MapAxis{matrix.rows, matrix.rows > 1 ? matrix.row_stride * bytes : 0, box_rows},
                               MapAxis{2, half_stride * bytes}, MapAxis{groups, matrix.group_stride * bytes}});
}

}  // namespace

kernels::TensorMap map_for(const LinearCall& call, const Matrix& matrix, int box_rows, int box_columns) {
  if (call.groups.kind == Grouping::none) return tensor_map(matrix, box_rows, box_columns);
  return grouped_map(matrix, 0, call.groups.count, box_rows, box_columns);
}

Matrix typical_out(const LinearCall& call) {
  Matrix out = call.out;
  if (divides_rows(call.groups.kind)) out.rows = std::clamp<std::int64_t>(call.expected_rows, 1, out.rows);
  return out;
}

kernels::EpilogueParams epilogue_params(const LinearCall& call) {
  return {.out = view_of(call.out),
          .bias = view_of(call.bias.value_or(Matrix{})),
          .residual = view_of(call.residual.value_or(Matrix{})),
          .rows = static_cast<int>(call.out.rows),
          .columns = static_cast<int>(call.out.columns),
          .global_scales = {view_of(call.x.global_scale), view_of(call.weight.global_scale)}};
}

kernels::OperandMaps operand_maps(const Matrix& operand, const kernels::TileConfig& tile, const LinearCall& call) {
  const int depth = kernels::kRowBytes / size_of(operand.dtype);
  if (tile.grouped) {
    Matrix half = operand;
    if (tile.gated) half.rows /= 2;
    if (tile.interleaved) half.row_stride *= 2;
    const std::int64_t half_stride = !tile.gated ? 0 : operand.row_stride * (tile.interleaved ? 1 : half.rows);
    return {.whole = tile.transposed
                         ? grouped_map(transposed(half), half_stride, call.groups.count, depth, tile.box_rows())
                         : grouped_map(half, half_stride, call.groups.count, tile.box_rows(), depth)};
  }
  if (tile.transposed) return {.whole = tensor_map(transposed(operand), depth, tile.box_rows())};
  const auto rows = static_cast<int>(tile.gated ? operand.rows / 2 : operand.rows);
  const int tail = rows % tile.box_rows();
  return {.whole = rows > tail ? tensor_map(operand, tile.box_rows(), depth) : kernels::TensorMap{},
          .tail = tail > 0 ? tensor_map(operand, tail, depth) : kernels::TensorMap{}};
}

}  // namespace warpfit::ops::wgmma
