#include "ops/linear/passes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/prepare/params.hpp"
#include "ops/arena.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/round_rows.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

using kernels::ceil_div;
using kernels::kVectorBytes;

bool stays_transposed(const Layout& layout, bool allowed) {
  return allowed && layout.order == Order::column_major && size_of(layout.dtype) == 2;
}

kernels::RepackJob repack_job(const Matrix& source, const Matrix& destination, bool column_major) {
  const Matrix from = column_major ? transposed(source) : source;
  const Matrix to = column_major ? transposed(destination) : destination;
  const int bytes = size_of(from.dtype);
  return {.source = view_of(from),
          .destination = to.data,
          .lines = static_cast<kernels::u32>(from.rows),
          .length = static_cast<int>(from.columns),
          .vectors_per_line = static_cast<kernels::u32>(divide_up(from.columns * bytes, 16)),
          .pitch = static_cast<kernels::u32>(to.row_stride * bytes / 16),
          .element_bytes = bytes};
}

jit::LaunchShape one_thread_each(unsigned items, unsigned jobs, FeatureSet features) {
  return {.grid = {ceil_div<unsigned>(items, kernels::kPrepareThreads), jobs, 1},
          .threads = kernels::kPrepareThreads,
          .dependent = features.has(Feature::dependent_launch)};
}

}  // namespace

OperandPasses::OperandPasses(const LinearProblem& problem, Abilities abilities, FeatureSet features)
    : problem_(problem), features_(features) {
  const auto is_readable = [&](const Layout& layout, bool transposed) {
    const bool ends_well = abilities.partial_vectors || problem.k * size_of(layout.dtype) % kVectorBytes == 0;
    return layout.alignment == kVectorBytes && (transposed || (layout.order == Order::row_major && ends_well));
  };
  weight_transposed_ = stays_transposed(problem.weight.values, abilities.transposed_weight);
  if (!is_readable(problem.weight.values, weight_transposed_)) weight_pass_ = Pass::repack;

  const Layout& x = problem.x.values;
  const bool gemm_rounds = abilities.rounds_x && size_of(x.dtype) == 2 && is_readable(x, false);
  if (problem.quantize_input && !gemm_rounds) {
    x_pass_ = Pass::round;
  } else {
    x_transposed_ = stays_transposed(x, abilities.transposed_x && !problem.weight.quantized());
    if (!is_readable(x, x_transposed_)) x_pass_ = Pass::repack;
  }
  gathers_scales_ = problem.x.quantized() && !problem.x.scales_side_by_side && !abilities.any_x_scales;
}

std::string OperandPasses::description() const {
  std::string text;
  if (x_pass_ != Pass::none) text += x_pass_ == Pass::round ? ", x rounded first" : ", x repacked";
  if (gathers_scales_) text += ", scales gathered";
  if (weight_pass_ != Pass::none) text += ", weight repacked";
  return text;
}

double OperandPasses::estimated_us(const Device& device) const {
  const auto bytes_moved = [&](Pass pass, const OperandLayout& operand, std::int64_t rows) {
    const int read = size_of(operand.values.dtype);
    return pass == Pass::none ? 0.0
                              : static_cast<double>(rows * problem_.k) * (read + (pass == Pass::round ? 1 : read));
  };
  const double bytes =
      bytes_moved(x_pass_, problem_.x, problem_.m) + bytes_moved(weight_pass_, problem_.weight, problem_.n);
  const int launches = (x_pass_ == Pass::round || gathers_scales_ ? 1 : 0) + (repacks() ? 1 : 0);
  constexpr double kDependentLaunchUs = 1.4;
  const double launch_us = features_.has(Feature::dependent_launch) ? kDependentLaunchUs : planning::kLaunchUs;
  return (launches * launch_us) + planning::roofline_us(device, {.bytes = bytes, .launches = 0});
}

std::vector<jit::Source> OperandPasses::sources() const {
  std::vector<jit::Source> sources;
  if (x_pass_ == Pass::round) {
    sources.push_back(round_rows_source(problem_.x.values, {DType::e4m3, Order::row_major, 16}, problem_.k, features_));
  }
  if (gathers_scales_) {
    sources.push_back(source_of({.entry = "warpfit_gather_scales",
                                 .header = "kernels/prepare/gather_scales.cuh",
                                 .kernel = fmt::format("GatherScales<{}>", literal(type_of(problem_.x.scale_dtype))),
                                 .params = "GatherScalesParams",
                                 .threads = kernels::kPrepareThreads,
                                 .instructions = {"griddepcontrol.wait"}}));
  }
  if (repacks()) {
    sources.push_back(source_of({.entry = "warpfit_repack",
                                 .header = "kernels/prepare/repack.cuh",
                                 .kernel = fmt::format("Repack<{}>", features_.has(Feature::dependent_launch)),
                                 .params = "RepackParams",
                                 .threads = kernels::kPrepareThreads,
                                 .blocks_per_sm = 4,
                                 .instructions = with_wait_if_dependent({"st.global"}, features_)}));
  }
  return sources;
}

std::size_t OperandPasses::place(LinearCall& call, void* workspace) const {
  Arena arena(workspace);
  Matrix& x = call.x.values;
  Matrix& weight = call.weight.values;
  if (x_pass_ == Pass::round) call.x = arena.take_rounded(x);
  if (x_pass_ == Pass::repack) x = arena.take(x.dtype, x.rows, x.columns, x_transposed_);
  if (gathers_scales_) {
    call.x.scales = arena.take_scales(x);
    call.x.scaling = Scaling::block_1x128;
  }
  if (weight_pass_ != Pass::none) weight = arena.take(weight.dtype, weight.rows, weight.columns, weight_transposed_);
  return arena.used();
}

std::size_t OperandPasses::workspace_bytes(const LinearCall& call) const {
  LinearCall placed = call;
  return place(placed, nullptr);
}

LinearCall OperandPasses::launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
                                 Stream stream) const {
  LinearCall placed = call;
  place(placed, workspace);
  if (x_pass_ == Pass::round) {
    ScaledMatrix padded = placed.x;
    padded.values.columns = round_up(padded.values.columns, kVectorBytes);
    launch_round_rows(kernels.front(), call.x.values, padded, features_, stream);
  }
  if (gathers_scales_) {
    const kernels::GatherScalesParams params{scales_of(call.x), view_of(placed.x.scales),
                                             static_cast<kernels::u32>(placed.x.scales.rows),
                                             static_cast<kernels::u32>(placed.x.scales.columns)};
    kernels.front().launch(one_thread_each(params.rows * params.blocks, 1, features_), &params, stream);
  }
  if (repacks()) {
    kernels::RepackParams params{};
    unsigned jobs = 0;
    if (x_pass_ == Pass::repack) params.jobs[jobs++] = repack_job(call.x.values, placed.x.values, x_transposed_);
    if (weight_pass_ == Pass::repack) {
      params.jobs[jobs++] = repack_job(call.weight.values, placed.weight.values, weight_transposed_);
    }
    kernels::u32 vectors = 0;
    for (const kernels::RepackJob& job : params.jobs) vectors = std::max(vectors, job.lines * job.vectors_per_line);
    kernels.back().launch(one_thread_each(vectors, jobs, features_), &params, stream);
  }
  return placed;
}

}  // namespace warpfit::ops
