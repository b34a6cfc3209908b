#include "ops/linear/wgmma/gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/tensor_map.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::wgmma {

std::vector<jit::Source> GemmCandidate::sources() const {
  std::vector<jit::Source> sources = passes_.sources();
  sources.push_back(gemm_source());
  return sources;
}

std::size_t GemmCandidate::workspace_bytes(const LinearCall& call) const { return passes_.workspace_bytes(call); }

void GemmCandidate::launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
                           Stream stream) const {
  launch_gemm(passes_.launch(call, kernels.first(kernels.size() - 1), workspace, stream), kernels.back(), stream);
}

int shared_bytes_for(const Device& device, int blocks) {
  const int reserved = device.shared_bytes_per_sm - device.shared_bytes_per_block;
  return (device.shared_bytes_per_sm / blocks) - reserved;
}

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

kernels::Raster raster_of(const Matrix& out, int tile_rows, int tile_columns, double weight_to_x_bytes, int resident) {
  using kernels::ceil_div;
  const auto rows = static_cast<kernels::u32>(divide_up(out.rows, tile_rows));
  const auto columns = static_cast<kernels::u32>(divide_up(out.columns, tile_columns));
  const double square = std::sqrt(resident * weight_to_x_bytes);
  const auto bands = static_cast<kernels::u32>(std::clamp<double>(std::round(rows / square), 1, rows));
  return {rows, columns, ceil_div(rows, bands)};
}

}  // namespace warpfit::ops::wgmma
