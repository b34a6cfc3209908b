// cuBLASLt is column-major, so it is asked for out^T = weight x^T: the weight is its A, x its B, the residual its C.
#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "hardware/confinement.hpp"
#include "hardware/driver.hpp"
#include "ops/linear/cublaslt_library.hpp"
#include "ops/linear/families.hpp"
#include "plan/cost.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

using hardware::Refusal;

template <class Opaque>
using Owned = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque*)>;

cudaDataType cuda_type_of(DType dtype) {
  if (dtype == DType::fp32) return CUDA_R_32F;
  return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// The matrix as it lies in memory, with its lines as columns.
Owned<cublasLtMatrixLayoutOpaque_t> describe(const Matrix& matrix, Order order) {
  const bool by_rows = order == Order::row_major;
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublaslt().cublasLtMatrixLayoutCreate(
            &layout, cuda_type_of(matrix.dtype), by_rows ? matrix.columns : matrix.rows,
            by_rows ? matrix.rows : matrix.columns, by_rows ? matrix.row_stride : matrix.column_stride),
        "describing a matrix");
  return {layout, cublaslt().cublasLtMatrixLayoutDestroy};
}

cublasLtEpilogue_t epilogue_for(const LinearCall& call) {
  if (call.activation == Activation::relu) return call.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  return call.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

Owned<cublasLtMatmulDescOpaque_t> describe(const LinearCall& call, const LinearProblem& problem, Stream stream) {
  cublasLtMatmulDesc_t matmul = nullptr;
  // TF32 is another compute type, which must be asked for.
  check(cublaslt().cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing the product");
  Owned<cublasLtMatmulDescOpaque_t> owned(matmul, cublaslt().cublasLtMatmulDescDestroy);
  const auto set = [&]<class Value>(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublaslt().cublasLtMatmulDescSetAttribute(matmul, attribute, static_cast<const void*>(&value), sizeof(Value)),
          "describing the product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, problem.weight.values.order == Order::row_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, problem.x.values.order == Order::row_major ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_for(call));
  if (const auto sms = hardware::sm_limit_of(stream)) set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, std::int32_t{*sms});
  if (call.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias->data);
  return owned;
}

Owned<cublasLtMatmulPreferenceOpaque_t> preference_for(const LinearProblem& problem, std::uint64_t workspace_bytes) {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublaslt().cublasLtMatmulPreferenceCreate(&preference), "stating preferences");
  Owned<cublasLtMatmulPreferenceOpaque_t> owned(preference, cublaslt().cublasLtMatmulPreferenceDestroy);
  const auto set = [&]<class Value>(cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
    check(cublaslt().cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(Value)),
          "stating preferences");
  };
  // The bias has no attribute of its own; kernels read it as they write the output.
  const std::uint32_t out_alignment = std::min(problem.out.alignment, problem.bias.value_or(problem.out).alignment);
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // The other schemes add up a split K in the output's dtype.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, std::uint32_t{problem.weight.values.alignment});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, std::uint32_t{problem.x.values.alignment});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
      std::min<std::uint32_t>(out_alignment, problem.residual.value_or(problem.out).alignment));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_alignment);
  return owned;
}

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

class CublasLtLinear final : public LinearCandidate {
 public:
  // The manual's advice: more for the generations that have thread block clusters.
  CublasLtLinear(const LinearProblem& problem, const Device& device)
      : problem_(problem),
        estimated_us_(estimate_us(problem, device)),
        workspace_bytes_(std::size_t{device.features.has(Feature::clusters) ? 32U : 4U} << 20) {}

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
    const hardware::RelaxedCapture relaxed;  // It loads kernels when they are first used.
    cublasLtHandle_t handle = cublaslt_handle(call.device);
    const Matrix addend = call.residual.value_or(call.out);
    const auto matmul = describe(call, problem_, stream);
    const auto a = describe(call.weight.values, problem_.weight.values.order);
    const auto b = describe(call.x.values, problem_.x.values.order);
    const auto c = describe(addend, Order::row_major);
    const auto d = describe(call.out, Order::row_major);

    // An algorithm is valid for one row count only. The library keeps its own cache of these answers.
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    check(cublaslt().cublasLtMatmulAlgoGetHeuristic(handle, matmul.get(), a.get(), b.get(), c.get(), d.get(),
                                                    preference_for(problem_, workspace_bytes_).get(), 1, &best, &found),
          "choosing an algorithm");
    if (found == 0) throw Error(ErrorKind::unsupported, "cuBLASLt has no algorithm for this call");

    const float alpha = 1;
    const float beta = call.residual ? 1 : 0;
    check(cublaslt().cublasLtMatmul(handle, matmul.get(), &alpha, call.weight.values.data, a.get(), call.x.values.data,
                                    b.get(), &beta, addend.data, c.get(), call.out.data, d.get(), &best.algo, workspace,
                                    workspace_bytes_, stream),
          "multiplying");
  }

 private:
  LinearProblem problem_;
  double estimated_us_;
  std::size_t workspace_bytes_;
};

std::optional<Refusal> refuse_operands(const LinearProblem& problem, const Device& device) {
  const DType dtype = problem.x.values.dtype;
  if (problem.weight.quantized()) return Refusal{"it is used for plain weights only", "dequantise the weight"};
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
  if (auto refusal = refuse_groups_and_microscaling(problem)) return *refusal;
  if (auto refusal = refuse_operands(problem, device)) return *std::move(refusal);
  if (auto refusal = refuse_epilogue(problem)) return *std::move(refusal);
  return planning::Candidates<LinearCall>{std::make_shared<CublasLtLinear>(problem, device)};
}

}  // namespace

LinearFamily cublaslt_linear() { return {"cublaslt", planning::Origin::vendor, {}, offer}; }

}  // namespace warpfit::ops
