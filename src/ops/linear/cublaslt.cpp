#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "ops/linear/cublaslt_library.hpp"
#include "ops/linear/cublaslt_matmul.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/staged/candidate.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

using hardware::Refusal;

double estimate_us(const LinearProblem& problem, const Device& device) {
  const DType dtype = problem.x.values.dtype;
  const Feature needed = dtype == DType::bf16 ? Feature::bf16_tensor_cores : Feature::fp16_tensor_cores;
  const bool on_tensor_cores = dtype != DType::fp32 && device.features.has(needed);
  const bool aligned =
      std::min({problem.x.values.alignment, problem.weight.values.alignment, problem.out.alignment}) >= 16;
  return planning::roofline_us(device,
                               {.bytes = bytes_of(problem),
                                .flops = flops_of(problem),
                                .unit = on_tensor_cores ? planning::Unit::tensor_cores : planning::Unit::fp32_cores,
                                .bandwidth_share = 0.7,
                                .compute_share = aligned || !on_tensor_cores ? 0.7 : 0.1});
}

/// The manual's advice: more for the generations that have thread block clusters.
std::size_t workspace_bytes_on(const Device& device) {
  return std::size_t{device.features.has(Feature::clusters) ? 32U : 4U} << 20;
}

class CublasLtLinear final : public LinearCandidate {
 public:
  CublasLtLinear(const LinearProblem& problem, const Device& device)
      : problem_(problem), estimated_us_(estimate_us(problem, device)), workspace_bytes_(workspace_bytes_on(device)) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "its heuristic's choice, summed in fp32", .estimated_us = estimated_us_};
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    std::ignore = cublaslt_handle(ordinal);
    return {};
  }

  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& /*call*/) const override { return workspace_bytes_; }

  void launch(const LinearCall& call, std::span<const jit::Kernel> /*kernels*/, void* workspace,
              Stream stream) const override {
    launch_cublaslt(call, problem_, {workspace, workspace_bytes_}, stream);
  }

 private:
  LinearProblem problem_;
  double estimated_us_;
  std::size_t workspace_bytes_;
};

/// The staging around it is ours, so unlike the library's other calls it gets the first-use check.
class CublasLtMicroscaled final : public StagedCandidate {
 public:
  CublasLtMicroscaled(const LinearProblem& problem, const Device& device)
      : StagedCandidate(problem, {.writes_out = has_plain_output(problem)}),
        format_(parts_of(problem.weight.format())),
        out_(has_plain_output(problem) ? problem.out.dtype : DType::fp32),
        estimated_us_(estimate_us(device, 0.7)),
        workspace_bytes_(workspace_bytes_on(device)) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = fmt::format("its heuristic's choice for {}{}", format_.name, passes_in_words()),
            .estimated_us = estimated_us_};
  }

 private:
  [[nodiscard]] std::vector<jit::Kernel> load_gemm(int ordinal) const override {
    std::ignore = cublaslt_handle(ordinal);
    return {};
  }

  [[nodiscard]] std::string_view gemm_identity() const override { return format_.name; }
  [[nodiscard]] std::size_t gemm_bytes(const kernels::StagedProduct& /*product*/) const override {
    return workspace_bytes_;
  }

  void launch_gemm(const LinearCall& call, const kernels::StagedProduct& product,
                   std::span<const jit::Kernel> /*kernels*/, void* workspace, Stream stream) const override {
    const auto operand = [&](const kernels::StagedOperand& staged, int rows) {
      return ScaledMatrix{
          {staged.values.data, format_.values, rows, row_bytes_of(product), staged.values.row_stride, 1},
          {staged.scales, format_.scales},
          format_.scaling};
    };
    LinearCall staged{.x = operand(product.x, product.rows),
                      .weight = operand(product.weight, product.columns),
                      .out = {product.out.data, out_, product.rows, product.columns, product.out.row_stride, 1},
                      .device = call.device};
    if (format_.scaling == Scaling::block_1x16) staged.weight.global_scale.data = product.factors;
    launch_cublaslt(staged, problem_of(staged), {workspace, workspace_bytes_}, stream);
  }

  FormatParts format_;
  DType out_;
  double estimated_us_;
  std::size_t workspace_bytes_;
};

LinearOffer offer_microscaled(const LinearProblem& problem, const Device& device) {
  constexpr int kRowMultiple = 16;
  if (!device.features.has(Feature::block_scaled_mma)) {
    return Refusal{fmt::format("{} lacks block_scaled_mma", device.name), "none needed"};
  }
  if (auto refusal = refuse_staging(problem)) return *std::move(refusal);
  if (problem.n % kRowMultiple != 0)
    return Refusal{"its block-scaled kernels need N to be a multiple of 16", "none needed"};
  if (auto refusal = has_plain_output(problem) ? std::nullopt : refuse_sums(problem)) return *std::move(refusal);
  return planning::Candidates<LinearCall>{std::make_shared<CublasLtMicroscaled>(problem, device)};
}

std::optional<Refusal> refuse_operands(const LinearProblem& problem, const Device& device) {
  const DType dtype = problem.x.values.dtype;
  if (problem.weight.quantized()) return Refusal{"it is not used for FP8 with FP32 scales", "dequantise the weight"};
  if (problem.k == 0) return Refusal{"K is 0, so there is nothing to multiply", "none needed"};
  if (dtype == DType::bf16 && !device.features.has(Feature::bf16_tensor_cores)) {
    return Refusal{fmt::format("{} has no bf16 tensor cores", device.name), "use fp16"};
  }
  if (problem.x.values.order == Order::strided || problem.weight.values.order == Order::strided) {
    return Refusal{"x or the weight has neither contiguous rows nor contiguous columns", "make it contiguous"};
  }
  if (problem.out.order != Order::row_major) return Refusal{"out is not row-major", "make it contiguous"};
  if (problem.out.dtype != dtype && problem.out.dtype != DType::fp32) {
    return Refusal{fmt::format("it cannot write {} from {}", name_of(problem.out.dtype), name_of(dtype)),
                   "give out the dtype of x, or fp32"};
  }
  return std::nullopt;
}

std::optional<Refusal> refuse_epilogue(const LinearProblem& problem) {
  if (problem.gated) return Refusal{"it has no gated epilogue", "apply the gate in a call of its own"};
  if (problem.activation != Activation::none && problem.activation != Activation::relu) {
    return Refusal{"relu is the only activation that it computes exactly", "apply the activation separately"};
  }
  if (problem.residual && problem.activation != Activation::none) {
    return Refusal{"it would add the residual before the activation", "add the residual separately"};
  }
  if (problem.residual && problem.bias && problem.out.dtype != DType::fp32) {
    return Refusal{"it would round between the residual and the bias", "add the residual separately"};
  }
  for (const auto& [name, layout] : {std::pair{"bias", problem.bias}, std::pair{"residual", problem.residual}}) {
    if (layout && (layout->dtype != problem.out.dtype || layout->order != Order::row_major)) {
      return Refusal{fmt::format("{} is {}", name, in_words(*layout)),
                     fmt::format("make it contiguous {}, like out", name_of(problem.out.dtype))};
    }
  }
  return std::nullopt;
}

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (problem.weight.microscaled() && problem.grouping == Grouping::none) return offer_microscaled(problem, device);
  if (auto refusal = refuse_groups_and_microscaling(problem)) return *refusal;
  if (auto refusal = refuse_operands(problem, device)) return *std::move(refusal);
  if (auto refusal = refuse_epilogue(problem)) return *std::move(refusal);
  return planning::Candidates<LinearCall>{std::make_shared<CublasLtLinear>(problem, device)};
}

}  // namespace

LinearFamily cublaslt_linear() { return {"cublaslt", planning::Origin::vendor, {}, offer}; }

}  // namespace warpfit::ops
