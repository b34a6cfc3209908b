#include "ops/linear/gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {

std::optional<hardware::Refusal> refuse_tensor_cores(const LinearProblem& problem) {
  // Within these, every tile's corner and every thread's index fits 32 bits.
  constexpr std::int64_t kLongestSide = std::int64_t{1} << 30;
  constexpr std::int64_t kMostElements = std::int64_t{1} << 34;

  if (problem.x.values.dtype == DType::fp32 && !problem.quantize_input) {
    return hardware::Refusal{"tensor cores would round fp32 inputs to TF32", "use bf16 or fp16"};
  }
  if (problem.k == 0) return hardware::Refusal{"there is nothing to multiply when K is 0", "none needed"};
  if (std::max({problem.m, problem.n, problem.k}) > kLongestSide ||
      std::max(problem.m, problem.n) * problem.k >= kMostElements) {
    return hardware::Refusal{"it takes sizes up to 2^30, and operands of fewer than 2^34 elements", "split the call"};
  }
  return std::nullopt;
}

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

kernels::EpilogueConfig epilogue_config(const LinearProblem& problem) {
  return {.out = type_of(problem.out.dtype),
          .activation = static_cast<kernels::Activation>(problem.activation),
          .gated = problem.gated,
          .has_bias = problem.bias.has_value(),
          .bias = type_of(problem.bias.value_or(Layout{}).dtype),
          .has_residual = problem.residual.has_value(),
          .residual = type_of(problem.residual.value_or(Layout{}).dtype),
          .grouped = problem.grouping != Grouping::none,
          .interleaved = problem.interleaved,
          .scaled = problem.weight.scaling == Scaling::block_1x16 || problem.x.scaling == Scaling::block_1x16};
}

std::string literal(const kernels::EpilogueConfig& config) {
  return fmt::format(
      "{{.out = {}, .activation = {}, .gated = {}, .has_bias = {}, .bias = {}, .has_residual = {}, .residual = {}, "
      ".grouped = {}, .interleaved = {}, .scaled = {}}}",
      literal(config.out), literal(config.activation), config.gated, config.has_bias, literal(config.bias),
      config.has_residual, literal(config.residual), config.grouped, config.interleaved, config.scaled);
}

kernels::Raster raster_of(const Matrix& out, int tile_rows, int tile_columns, double weight_to_x_bytes, int resident) {
  using kernels::ceil_div;
  const auto rows = static_cast<kernels::u32>(divide_up(out.rows, tile_rows));
  const auto columns = static_cast<kernels::u32>(divide_up(out.columns, tile_columns));
  const double square = std::sqrt(resident * weight_to_x_bytes);
  const auto bands = static_cast<kernels::u32>(std::clamp<double>(std::round(rows / square), 1, rows));
  return {rows, columns, ceil_div(rows, bands)};
}

}  // namespace warpfit::ops
