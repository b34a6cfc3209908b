// The passes that round and decode a tensor-core GEMM's operands, offered on their own.
#include "kernels/prepare/params.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/compiled/round_rows.hpp"
#include "ops/compiled/widen_rows.hpp"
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

class DecodeRows final : public QuantizeCandidate {
 public:
  DecodeRows(const QuantizeProblem& problem, const Device& device)
      : problem_(problem),
        features_(device.features),
        estimated_us_(planning::roofline_us(device, {.bytes = problem.bytes()})) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "8 values a thread",
            .estimated_us = estimated_us_,
            .threads = kernels::kPrepareThreads,
            .general = true};
  }

  [[nodiscard]] std::vector<jit::Source> sources() const override {
    return {decode_rows_source(problem_.quantized, problem_.plain.dtype, problem_.columns, features_)};
  }

  void launch(const QuantizeCall& call, std::span<const jit::Kernel> kernels, void* /*workspace*/,
              Stream stream) const override {
    launch_decode_rows(kernels.front(), call.quantized, call.plain, features_, stream, {{.count = call.matrices}});
  }

 private:
  QuantizeProblem problem_;
  FeatureSet features_;
  double estimated_us_;
};

QuantizeOffer offer_decoding(const QuantizeProblem& problem, const Device& device) {
  constexpr std::int64_t kMostValues = std::int64_t{1} << 34;
  if (!problem.quantized.microscaled()) return hardware::Refusal{"it decodes only 1x32 and 1x16 blocks", "none needed"};
  if (problem.plain.order != Order::row_major || problem.plain.alignment < kernels::kVectorBytes ||
      problem.columns % kernels::kDecodedPerThread != 0 || problem.rows * problem.columns >= kMostValues) {
    return hardware::Refusal{"it writes fewer than 2^34 values, in aligned rows of a multiple of 8", "none needed"};
  }
  return planning::Candidates<QuantizeCall>{std::make_shared<DecodeRows>(problem, device)};
}

}  // namespace

QuantizeFamily wgmma_dequantize() {
  return {
      .name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer_decoding};
}

QuantizeFamily mma_dequantize() {
  return {.name = "mma", .origin = planning::Origin::compiled_at_run_time, .needs = kMmaNeeds, .offer = offer_decoding};
}

QuantizeFamily wgmma_quantize() {
  return {.name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer};
}

QuantizeFamily mma_quantize() {
  return {.name = "mma", .origin = planning::Origin::compiled_at_run_time, .needs = kMmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
