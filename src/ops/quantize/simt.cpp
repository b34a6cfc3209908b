#include "ops/quantize/simt.hpp"

#include <algorithm>
#include <memory>

#include "ops/pointwise.hpp"
#include "ops/quantize/params.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

using kernels::kQuantizeThreads;

/// The most thread blocks that share one scale. Each reads all the others' partial results.
constexpr unsigned kMostPartials = 1024;

class SimtQuantize final : public QuantizeCandidate {
 public:
  SimtQuantize(const QuantizeProblem& problem, const Device& device)
      : format_(problem.quantized.format()),
        scaling_(problem.quantized.scaling),
        estimated_us_(planning::roofline_us(
            device, {.bytes = problem.bytes(), .bandwidth_share = problem.quantized.microscaled() ? 0.6 : 0.3})) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "any layout", .estimated_us = estimated_us_, .threads = kQuantizeThreads};
  }
  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    return load_quantizer(format_, scaling_, ordinal);
  }
  [[nodiscard]] std::size_t workspace_bytes(const QuantizeCall& call) const override {
    return scaling_ == Scaling::per_tensor || format_ == Format::nvfp4
               ? std::max<std::size_t>(kMostPartials, call.matrices) * sizeof(float)
               : 0;
  }
  void launch(const QuantizeCall& call, std::span<const jit::Kernel> kernels, void* workspace,
              Stream stream) const override {
    launch_quantizer(call, kernels, workspace, stream, {{.count = call.matrices}});
  }

 private:
  Format format_;
  Scaling scaling_;
  double estimated_us_;
};

QuantizeOffer offer(const QuantizeProblem& problem, const Device& device) {
  return planning::Candidates<QuantizeCall>{std::make_shared<SimtQuantize>(problem, device)};
}

}  // namespace

std::vector<jit::Kernel> load_quantizer(Format format, Scaling scaling, int ordinal) {
  const auto load = [&](std::string_view entry) { return jit::Kernel::built_in("quantize", entry, ordinal); };
  if (format == Format::nvfp4) return {load("warpfit_measure_tensor"), load("warpfit_quantize_nvfp4")};
  if (format != Format::fp8)
    return {load(format == Format::mxfp8 ? "warpfit_quantize_mxfp8" : "warpfit_quantize_mxfp4")};
  if (scaling == Scaling::per_tensor) return {load("warpfit_measure_tensor"), load("warpfit_quantize_tensor")};
  return {load(scaling == Scaling::block_1x128 ? "warpfit_quantize_small" : "warpfit_quantize_large")};
}

void launch_quantizer(const QuantizeCall& call, std::span<const jit::Kernel> kernels, void* workspace, Stream stream,
                      const Stacking& stacking) {
  const Scaling scaling = call.quantized.scaling;
  kernels::QuantizeParams params = quantize_params(call);
  params.partial_amax = static_cast<float*>(workspace);
  params.groups = stacking.groups;
  if (scaling != Scaling::per_tensor && params.global_scale.data == nullptr) {
    const int team =
        is_microscaled(scaling) ? 1 : (scaling == Scaling::block_1x128 ? kernels::kWarp : kQuantizeThreads);
    const jit::LaunchShape shape = stacking.groups.kind == kernels::Grouping::counts
                                       ? stacking.grid(params.rows, params.blocks_across * team, {})
                                       : looping_grid(params.blocks * team, kQuantizeThreads, call.device);
    kernels.back().launch(shape, &params, stream);
    return;
  }
  const std::int64_t quads = params.rows * divide_up(params.columns, kernels::kQuad);
  jit::LaunchShape shape = looping_grid(quads, kQuantizeThreads, call.device);
  shape.grid[1] = std::min<unsigned>(call.matrices, kMostPartials);
  shape.grid[0] = std::min(shape.grid[0], kMostPartials / shape.grid[1]);
  kernels[0].launch(shape, &params, stream);
  kernels[1].launch(shape, &params, stream);
}

QuantizeFamily simt_quantize() { return {"simt", planning::Origin::built_in, {}, offer}; }

}  // namespace warpfit::ops
