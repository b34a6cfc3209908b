// The pass that rounds a tensor-core GEMM's input, offered on its own.
#include "kernels/prepare/params.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/round_rows.hpp"
#include "ops/quantize/families.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

class RoundRows final : public QuantizeCandidate {
 public:
  RoundRows(const QuantizeProblem& problem, const Device& device)
      : problem_(problem),
        features_(device.features),
        estimated_us_(planning::roofline_us(device, {.bytes = problem.bytes()})) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "8 lanes a block",
            .estimated_us = estimated_us_,
            .threads = kernels::kPrepareThreads,
            .general = true};
  }

  [[nodiscard]] std::vector<jit::Source> sources() const override {
    return {round_rows_source(problem_.plain, problem_.quantized.values, problem_.columns, features_)};
  }

  void launch(const QuantizeCall& call, std::span<const jit::Kernel> kernels, void* /*workspace*/,
              Stream stream) const override {
    launch_round_rows(kernels.front(), call.plain, call.quantized, features_, stream);
  }

 private:
  QuantizeProblem problem_;
  FeatureSet features_;
  double estimated_us_;
};

QuantizeOffer offer(const QuantizeProblem& problem, const Device& device) {
  if (problem.quantized.scaling != Scaling::block_1x128 || problem.quantized.scale_dtype != DType::fp32) {
    return hardware::Refusal{"it rounds only to 1x128 blocks with FP32 scales", "none needed"};
  }
  return planning::Candidates<QuantizeCall>{std::make_shared<RoundRows>(problem, device)};
}

}  // namespace

QuantizeFamily wgmma_quantize() {
  return {.name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer};
}

QuantizeFamily mma_quantize() {
  return {.name = "mma", .origin = planning::Origin::compiled_at_run_time, .needs = kMmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
