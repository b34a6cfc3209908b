#include "ops/linear/wgmma/gemm.hpp"

#include "ops/compiled/tensor_map.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::wgmma {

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
