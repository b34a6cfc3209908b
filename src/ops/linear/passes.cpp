#include "ops/linear/passes.hpp"

#include <fmt/format.h>

#include <array>
#include <string_view>

#include "kernels/prepare/params.hpp"
#include "ops/arena.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/repack.hpp"
#include "ops/compiled/round_rows.hpp"
#include "ops/compiled/widen_rows.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

using kernels::kVectorBytes;

bool is_transposed(const LinearProblem& problem, const Layout& layout, bool allowed) {
  return allowed && size_of(layout.dtype) == 2 &&
         (layout.order == Order::column_major || problem.grouping == Grouping::depth);
}

bool is_readable(const LinearProblem& problem, const Layout& layout, bool transposed, Abilities abilities) {
  if (layout.alignment != kVectorBytes) return false;
  if (transposed) return layout.order == Order::column_major;
  const std::int64_t row_bytes = problem.k / values_per_element(layout.dtype) * size_of(layout.dtype);
  const bool whole_vectors = problem.grouping != Grouping::depth && row_bytes % kVectorBytes == 0;
  return layout.order == Order::row_major && (whole_vectors || abilities.partial_vectors);
}

Layout packed(DType dtype, bool transposed = false) {
  return {dtype, transposed ? Order::column_major : Order::row_major, kVectorBytes};
}

Stacking stacking_of_weight(const LinearCall& call) {
  return {{.count = divides_rows(call.groups.kind) ? call.groups.count : 1}};
}

}  // namespace

Stacking stacking_of_x(const LinearCall& call) {
  return call.groups.kind == Grouping::counts ? Stacking{call.groups, call.expected_rows, call.device} : Stacking{};
}

DType gemm_x_dtype(const LinearProblem& problem, FeatureSet features) {
  const DType given = problem.x.values.dtype;
  if (!problem.x.quantized() && !problem.quantize_input) return given;
  if (!problem.x.microscaled() && !problem.weight.microscaled()) return DType::e4m3;
  const bool fits_fp16 = given == DType::fp16 || problem.x.scaling == Scaling::block_1x16;
  return fits_fp16 && !features.has(Feature::bf16_tensor_cores) ? DType::fp16 : DType::bf16;
}

OperandPasses::OperandPasses(const LinearProblem& problem, Abilities abilities, FeatureSet features)
    : problem_(problem), result_(problem), features_(features) {
  choose_for_x(abilities);
  choose_for_weight(abilities);
}

void OperandPasses::choose_for_x(Abilities abilities) {
  const Layout& x = problem_.x.values;
  const DType wanted = gemm_x_dtype(problem_, features_);
  const auto make = [&](Pass pass, const OperandLayout& layout) {
    x_pass_ = pass;
    result_.x = layout;
    result_.quantize_input = false;
  };
  const OperandLayout rounded{packed(DType::e4m3), Scaling::block_1x128, DType::fp32, true};
  if (problem_.x.quantized() && wanted != DType::e4m3) {
    make(Pass::decode, {packed(wanted)});
    return;
  }
  if (problem_.quantize_input) {
    if (wanted != DType::e4m3) {
      make(Pass::round_through, {packed(wanted)});
      return;
    }
    const bool gemm_rounds = abilities.rounds_x && size_of(x.dtype) == 2 && is_readable(problem_, x, false, abilities);
    if (!gemm_rounds) {
      make(Pass::round, rounded);
      return;
    }
  }
  x_transposed_ = is_transposed(problem_, x, abilities.transposed_x && !problem_.weight.quantized());
  if (!is_readable(problem_, x, x_transposed_, abilities)) {
    x_pass_ = Pass::repack;
    result_.x.values = packed(x.dtype, x_transposed_);
  } else if (abilities.ordered_x && is_readable(problem_, x, false, {})) {
    x_pass_ = Pass::order;
  }
  gathers_scales_ = problem_.x.quantized() && !problem_.x.scales_side_by_side && !abilities.any_x_scales;
  if (gathers_scales_) result_.x = rounded;
}

void OperandPasses::choose_for_weight(Abilities abilities) {
  const OperandLayout& weight = problem_.weight;
  const bool exact = x_dtype() == DType::bf16 || (x_dtype() == DType::fp16 && weight.scaling == Scaling::block_1x16);
  if (abilities.decoded_weight && weight.microscaled() && exact) {
    weight_pass_ = Pass::decode;
    result_.weight = {packed(x_dtype())};
    return;
  }
  weight_transposed_ = is_transposed(problem_, weight.values, abilities.transposed_weight);
  if (!is_readable(problem_, weight.values, weight_transposed_, abilities)) {
    weight_pass_ = Pass::repack;
    result_.weight.values = packed(weight.values.dtype, weight_transposed_);
  }
  if (!weight.microscaled() || abilities.scale_alignment == 0) return;
  repacks_scales_ = weight.scale_alignment < abilities.scale_alignment ||
                    divide_up(problem_.k, block_columns(weight.scaling)) % abilities.scale_alignment != 0;
  if (repacks_scales_) result_.weight.scale_alignment = kVectorBytes;
}

std::string OperandPasses::description() const {
  constexpr std::array<std::string_view, 6> kDone{
      "", "repacked", "rounded first", "rounded first", "decoded first", "ordered first"};
  std::string text;
  if (x_pass_ != Pass::none) text += fmt::format(", x {}", kDone[static_cast<int>(x_pass_)]);
  if (gathers_scales_) text += ", scales gathered";
  if (weight_pass_ != Pass::none) text += fmt::format(", weight {}", kDone[static_cast<int>(weight_pass_)]);
  if (repacks_scales_) text += ", scales repacked";
  return text;
}

double OperandPasses::estimated_us(const Device& device) const {
  const double x_rows = problem_.grouping == Grouping::counts ? likely_rows(problem_) : static_cast<double>(problem_.m);
  const auto weight_rows =
      static_cast<double>(problem_.n * (problem_.grouping == Grouping::depth ? 1 : problem_.groups));
  double column_bytes = 0;
  if (x_pass_ != Pass::none) column_bytes += x_rows * (bytes_per_value(problem_.x) + bytes_per_value(result_.x));
  if (weight_pass_ != Pass::none) {
    column_bytes += weight_rows * (bytes_per_value(problem_.weight) + bytes_per_value(result_.weight));
  }
  if (repacks_scales_) column_bytes += 2 * weight_rows / block_columns(problem_.weight.scaling);
  const double bytes = column_bytes * static_cast<double>(problem_.k);
  const int launches = (x_pass_ > Pass::repack || gathers_scales_ ? 1 : 0) + (weight_pass_ == Pass::decode ? 1 : 0) +
                       (repacks() ? 1 : 0);
  constexpr double kDependentLaunchUs = 1.4;
  const double launch_us = features_.has(Feature::dependent_launch) ? kDependentLaunchUs : planning::kLaunchUs;
  return (launches * launch_us) + planning::roofline_us(device, {.bytes = bytes, .launches = 0});
}

std::vector<jit::Source> OperandPasses::sources() const {
  std::vector<jit::Source> sources;
  if (x_pass_ == Pass::round) {
    sources.push_back(round_rows_source(problem_.x.values, result_.x.values, problem_.k, features_,
                                        problem_.grouping == Grouping::counts));
  }
  if (x_pass_ == Pass::round_through) {
    sources.push_back(round_through_source(problem_.x.values.dtype, problem_.weight, x_dtype(), features_));
  }
  if (x_pass_ == Pass::decode) sources.push_back(decode_rows_source(problem_.x, x_dtype(), problem_.k, features_));
  if (x_pass_ == Pass::order) sources.push_back(order_rows_source());
  if (gathers_scales_) {
    sources.push_back(source_of({.entry = "warpfit_gather_scales",
                                 .header = "kernels/prepare/gather_scales.cuh",
                                 .kernel = fmt::format("GatherScales<{}>", literal(type_of(problem_.x.scale_dtype))),
                                 .params = "GatherScalesParams",
                                 .threads = kernels::kPrepareThreads,
                                 .instructions = {"griddepcontrol.wait"}}));
  }
  if (weight_pass_ == Pass::decode) {
    sources.push_back(decode_rows_source(problem_.weight, x_dtype(), problem_.k, features_));
  }
  if (repacks()) sources.push_back(repack_source(features_));
  return sources;
}

std::size_t OperandPasses::place(LinearCall& call, void* workspace) const {
  Arena arena(workspace);
  const auto repack = [&](Matrix& matrix, bool transposed, int matrices) {
    matrix = arena.take(matrix.dtype, matrix.rows, matrix.columns, transposed, matrices);
  };
  const auto widen = [&](ScaledMatrix& matrix, int matrices) {
    matrix = {.values = arena.take(x_dtype(), matrix.values.rows, columns_of(matrix), false, matrices),
              .global_scale = matrix.global_scale};
  };
  const int xs = stacking_of_x(call).groups.count;
  const int weights = stacking_of_weight(call).groups.count;
  if (x_pass_ == Pass::round) call.x = arena.take_rounded(call.x.values, xs);
  if (x_pass_ == Pass::round_through || x_pass_ == Pass::decode) widen(call.x, xs);
  if (x_pass_ == Pass::order) {
    const Matrix& x = call.x.values;
    call.x.values = arena.take(x.dtype, x.rows, round_up(x.columns, kernels::kOrderedPerThread), false, xs);
  }
  if (x_pass_ == Pass::repack) repack(call.x.values, x_transposed_, xs);
  if (gathers_scales_) {
    call.x.scales = arena.take_scales(call.x.values, xs);
    call.x.scaling = Scaling::block_1x128;
  }
  if (weight_pass_ == Pass::decode) widen(call.weight, weights);
  if (weight_pass_ == Pass::repack) repack(call.weight.values, weight_transposed_, weights);
  if (repacks_scales_) repack(call.weight.scales, false, weights);
  call.quantize_input = result_.quantize_input;
  return arena.used();
}

std::size_t OperandPasses::workspace_bytes(const LinearCall& call) const {
  LinearCall placed = call;
  return place(placed, nullptr);
}

void OperandPasses::launch_repack(const jit::Kernel& kernel, const LinearCall& call, const LinearCall& placed,
                                  Stream stream) const {
  Repacker repacker(features_);
  if (x_pass_ == Pass::repack) repacker.add(call.x.values, placed.x.values, x_transposed_, stacking_of_x(call));
  const Stacking weights = stacking_of_weight(call);
  if (weight_pass_ == Pass::repack) repacker.add(call.weight.values, placed.weight.values, weight_transposed_, weights);
  if (repacks_scales_) repacker.add(call.weight.scales, placed.weight.scales, false, weights);
  repacker.launch(kernel, stream);
}

LinearCall OperandPasses::launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
                                 Stream stream) const {
  if (kernels.empty()) return call;
  LinearCall placed = call;
  place(placed, workspace);
  const Stacking xs = stacking_of_x(call);
  const auto decode = [&](const jit::Kernel& kernel, ScaledMatrix from, const Matrix& to, const Stacking& stacking) {
    from.global_scale = {};
    launch_decode_rows(kernel, from, to, features_, stream, stacking);
  };
  auto kernel = kernels.begin();
  if (x_pass_ == Pass::round) {
    ScaledMatrix padded = placed.x;
    padded.values.columns = round_up(padded.values.columns, kVectorBytes);
    launch_round_rows(*kernel++, call.x.values, padded, features_, stream, xs);
  }
  if (x_pass_ == Pass::round_through) {
    launch_round_through(*kernel++, call.x.values, problem_.weight, placed.x.values, features_, stream, xs);
  }
  if (x_pass_ == Pass::decode) decode(*kernel++, call.x, placed.x.values, xs);
  if (x_pass_ == Pass::order) launch_order_rows(*kernel++, call.x.values, placed.x.values, features_, stream, xs);
  if (gathers_scales_) {
    const Matrix& scales = placed.x.scales;
    const kernels::GatherScalesParams params{scales_of(call.x), view_of(scales), xs.of(scales.rows),
                                             static_cast<kernels::u32>(scales.columns)};
    (kernel++)->launch(xs.grid(scales.rows, scales.columns, features_), &params, stream);
  }
  if (weight_pass_ == Pass::decode) decode(*kernel++, call.weight, placed.weight.values, stacking_of_weight(call));
  if (repacks()) launch_repack(*kernel, call, placed, stream);
  return placed;
}

}  // namespace warpfit::ops
