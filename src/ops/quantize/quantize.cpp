#include "warpfit/quantize.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <utility>

#include "hardware/venue.hpp"
#include "ops/checks.hpp"
#include "ops/pointwise.hpp"
#include "ops/quantize/families.hpp"
#include "ops/quantize/sample.hpp"
#include "ops/quantize/work.hpp"
#include "ops/row_slices.hpp"
#include "ops/scales.hpp"
#include "ops/temporary.hpp"
#include "plan/planner.hpp"
#include "warpfit/error.hpp"

namespace warpfit {
namespace ops {
namespace {

using QuantizePlanner = planning::Planner<QuantizeProblem, QuantizeCall>;

std::size_t hash(const QuantizeProblem& problem) {
  return planning::hash_words({problem.rows, problem.columns, static_cast<int>(problem.quantized.scaling)});
}

std::string problem_in_words(const QuantizeProblem& problem) {
  return fmt::format("rows<={} columns={}, {} and {}", problem.rows, problem.columns, in_words(problem.plain),
                     in_words(problem.quantized));
}

/// Never destroyed: other threads may still call at exit.
QuantizePlanner* make_planner(std::string_view name, std::vector<QuantizeFamily> families,
                              decltype(&quantize_work) work, decltype(&quantize_sample) sample) {
  return new QuantizePlanner({.name = name,
                              .families = std::move(families),
                              .hash = hash,
                              .in_words = problem_in_words,
                              .auxiliary = true,
                              .work = work,
                              .sample = sample});
}

QuantizePlanner& quantize_planner() {
  static auto* const planner = make_planner(
      "quantize", {wgmma_quantize(), mma_quantize(), simt_quantize(), cpu_quantize()}, quantize_work, quantize_sample);
  return *planner;
}

QuantizePlanner& dequantize_planner() {
  static auto* const planner =
      make_planner("dequantize", {wgmma_dequantize(), mma_dequantize(), simt_dequantize(), cpu_dequantize()},
                   dequantize_work, dequantize_sample);
  return *planner;
}

void run_slices(QuantizePlanner& planner, const Tensor& plain, const ScaledTensor& quantized, Stream stream) {
  const auto run = [&](const QuantizeCall& call) {
    planner.run({row_bucket(call.plain.rows), call.plain.columns, layout_of(call.plain), layout_of(call.quantized)},
                hardware::device_for(call.device, stream), call, stream);
  };
  // The experts of a layer take one launch.
  if (is_microscaled(quantized.scaling) && quantized.by_matrix && plain.rank == 3) {
    run({matrices_of(plain), matrices_of(quantized), plain.device, static_cast<int>(plain.shape[0])});
    return;
  }
  const RowSlices slices(quantized, {&plain});
  for (std::int64_t slice = 0; slice < slices.count(); ++slice) {
    run({slices.matrix(plain, slice), slices.matrix(quantized, slice), plain.device});
  }
}

}  // namespace

planning::Request quantize_request(const QuantizeProblem& problem, const Device& device, const Toolchain& toolchain) {
  return quantize_planner().request(problem, device, toolchain);
}

planning::Request dequantize_request(const QuantizeProblem& problem, const Device& device, const Toolchain& toolchain) {
  return dequantize_planner().request(problem, device, toolchain);
}

}  // namespace ops

void quantize(const Tensor& x, const Quantized& out, Stream stream) {
  ops::Checker checker(ops::Purpose::run);
  const ops::ScaledTensor quantized =
      check_quantized(checker, {"out.data", "out.scales", "out.global_scale"}, out, ops::Access::write);
  checker.add_floats("x", x, ops::Access::read, ops::shape_of(ops::unpacked(out.data)));
  checker.check_overlaps();
  if (ops::is_empty(out.global_scale.value_or(out.scales))) return;

  // A scale for the whole tensor must see all of it in one call.
  const bool one_scale = (quantized.scaling == ops::Scaling::per_tensor || out.global_scale) && !quantized.by_matrix;
  if (one_scale && ops::RowSlices(quantized, {}).count() != 1) {
    throw Error(
        ErrorKind::bad_value,
        fmt::format("{} has leading axes that do not fold into rows; with one scale, expected evenly spaced rows",
                    ops::flattened(out.data) ? "out.scales" : "out.data"));
  }
  std::optional<ops::Temporary> gathered;
  if (one_scale && !ops::flattened(x)) ops::copy(x, gathered.emplace(x, x.dtype, stream).tensor(), stream);
  ops::run_slices(ops::quantize_planner(), gathered ? gathered->tensor() : x, quantized, stream);
}

void dequantize(const Quantized& x, const Tensor& out, Stream stream) {
  ops::Checker checker(ops::Purpose::run);
  const ops::ScaledTensor quantized =
      check_quantized(checker, {"x.data", "x.scales", "x.global_scale"}, x, ops::Access::read);
  checker.add_floats("out", out, ops::Access::write, ops::shape_of(ops::unpacked(x.data)));
  checker.check_overlaps();
  if (!ops::is_empty(out)) ops::run_slices(ops::dequantize_planner(), out, quantized, stream);
}

}  // namespace warpfit
