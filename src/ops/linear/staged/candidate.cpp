#include "ops/linear/staged/candidate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "jit/embedded.hpp"
#include "ops/pointwise.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

using kernels::kBandRows;
using kernels::kStagingThreads;

constexpr std::string_view kFile = "staging";
constexpr std::size_t kPasses = 2;

/// `threads` would each take one piece of one of the `matrices`. There may be fewer, which loop.
jit::LaunchShape grid_for(std::int64_t threads, std::int64_t matrices, int ordinal) {
  constexpr std::int64_t kMostInY = 65535;
  jit::LaunchShape shape = looping_grid(threads * matrices, kStagingThreads, ordinal);
  shape.grid = {static_cast<unsigned>(divide_up(shape.grid[0], matrices)),
                static_cast<unsigned>(std::min(matrices, kMostInY)), 1};
  shape.dependent = true;
  return shape;
}

/// Enough for most spans.
std::int64_t usual_rows(const LinearCall& call) {
  if (call.groups.kind == Grouping::none) return call.out.rows;
  if (call.groups.kind == Grouping::segments) return kernels::kSegmentRows;
  return std::min(std::max<std::int64_t>(2 * call.expected_rows, kernels::kWarp), call.out.rows);
}

jit::LaunchShape staging_grid(const LinearCall& call, const kernels::StageParams& params) {
  const kernels::StagedProduct& p = params.product;
  const std::int64_t vectors = divide_up(params.depth, kernels::kVectorBytes);
  const std::int64_t of_weight =
      p.weight.values.data != call.weight.values.data
          ? p.columns * vectors
          : p.parts * p.weight.bands / p.groups.count * p.weight.band_bytes / kernels::kVectorBytes;
  jit::LaunchShape shape =
      grid_for(std::max(usual_rows(call) * vectors, of_weight), std::max(spans_of(p), p.groups.count), call.device);
  shape.grid[2] = 2;
  return shape;
}

}  // namespace

std::vector<jit::Kernel> StagedCandidate::load_prebuilt(int ordinal) const {
  std::vector<jit::Kernel> kernels = load_gemm(ordinal);
  kernels.insert(kernels.begin(), {jit::Kernel::built_in(kFile, "warpfit_stage", ordinal),
                                   jit::Kernel::built_in(kFile, "warpfit_finish", ordinal)});
  return kernels;
}

std::vector<std::string_view> StagedCandidate::prebuilt_images() const {
  std::vector<std::string_view> images{gemm_identity()};
  for (const jit::BuiltInImage& image : jit::built_in_images()) {
    if (image.file == kFile) images.push_back(image.bytes);
  }
  return images;
}

std::size_t StagedCandidate::workspace_bytes(const LinearCall& call) const {
  Arena arena(nullptr);
  const kernels::StageParams params = place_staged(call, problem_, choice_, arena);
  return arena.used() + gemm_bytes(params.product);
}

void StagedCandidate::launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
                             Stream stream) const {
  Arena arena(workspace);
  const kernels::StageParams params = place_staged(call, problem_, choice_, arena);
  kernels[0].launch(staging_grid(call, params), &params, stream);
  launch_gemm(call, params.product, kernels.subspan(kPasses), arena.take_bytes(0), stream);
  if (choice_.writes_out) return;
  const kernels::FinishParams finish = finish_params(call, params.product);
  const std::int64_t quads = usual_rows(call) * divide_up(call.out.columns, kernels::kQuad);
  kernels[1].launch(grid_for(quads, spans_of(params.product), call.device), &finish, stream);
}

std::string StagedCandidate::passes_in_words() const {
  return fmt::format("{}{}", choice_.most_parts > 1 ? fmt::format(", K in {}", choice_.most_parts) : "",
                     choice_.writes_out ? "" : ", finished in a pass");
}

double StagedCandidate::estimate_us(const Device& device, double compute_share) const {
  const auto k = static_cast<double>(problem_.k);
  const auto n = static_cast<double>(problem_.n);
  const double tiles = likely_row_tiles(problem_, kBandRows) * static_cast<double>(divide_up(problem_.n, kBandRows));
  const double fill = planning::wave_fill(device, tiles * choice_.most_parts);
  const double gemm_us = planning::roofline_us(
      device, {.bytes = bytes_of(problem_),
               .flops = 2 * tiles * kBandRows * kBandRows * k / values_per_element(problem_.weight.values.dtype),
               .unit = planning::Unit::fp8_tensor_cores,
               .bandwidth_share = 0.8 * std::min(2 * fill, 1.0),
               .compute_share = compute_share * fill,
               .launches = 2});

  const double rows = likely_rows(problem_);
  double pass_bytes = problem_.x.quantized() ? 0 : rows * k * (bytes_per_value(problem_.x) + 1);
  if (problem_.weight.microscaled()) {
    pass_bytes += 2 * (rows + (likely_groups(problem_) * n)) * k / block_columns(problem_.weight.scaling);
  }
  if (!choice_.writes_out) pass_bytes += 2 * rows * n * choice_.most_parts * size_of(DType::fp32);
  return gemm_us + planning::roofline_us(device, {.bytes = pass_bytes, .launches = choice_.writes_out ? 1 : 2});
}

}  // namespace warpfit::ops
