// cuBLASLt is column-major, so it is asked for out^T = weight x^T: the weight is its A, x its B, the residual its C.
#include "ops/linear/cublaslt_matmul.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "hardware/confinement.hpp"
#include "hardware/driver.hpp"
#include "ops/linear/cublaslt_library.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

// Headers before CUDA 12.8 lack these. A library of that age refuses them, which hands the call on.
constexpr int kFp4 = 33;
constexpr int kScaleModeOfA = 31;
constexpr int kScaleModeOfB = 32;
constexpr int kE4m3ForEach16 = 1;
constexpr int kE8m0ForEach32 = 2;
#if CUDA_VERSION >= 12080
static_assert(kFp4 == CUDA_R_4F_E2M1 && kScaleModeOfA == CUBLASLT_MATMUL_DESC_A_SCALE_MODE &&
              kScaleModeOfB == CUBLASLT_MATMUL_DESC_B_SCALE_MODE &&
              kE4m3ForEach16 == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3 &&
              kE8m0ForEach32 == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0);
#endif

template <class Opaque>
using Owned = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque*)>;

cudaDataType cuda_type_of(DType dtype) {
  if (dtype == DType::fp32) return CUDA_R_32F;
  if (dtype == DType::e4m3) return CUDA_R_8F_E4M3;
  if (dtype == DType::e2m1x2) return static_cast<cudaDataType>(kFp4);
  return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// The matrix as it lies in memory, with its lines as columns.
Owned<cublasLtMatrixLayoutOpaque_t> describe(const Matrix& matrix, Order order) {
  const bool by_rows = order == Order::row_major;
  const int values = values_per_element(matrix.dtype);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublaslt().cublasLtMatrixLayoutCreate(
            &layout, cuda_type_of(matrix.dtype), by_rows ? matrix.columns * values : matrix.rows,
            by_rows ? matrix.rows : matrix.columns, by_rows ? matrix.row_stride * values : matrix.column_stride),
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
  if (!problem.weight.microscaled()) return owned;
  const std::int32_t mode = call.weight.scaling == Scaling::block_1x16 ? kE4m3ForEach16 : kE8m0ForEach32;
  for (const int attribute : {kScaleModeOfA, kScaleModeOfB})
    set(static_cast<cublasLtMatmulDescAttributes_t>(attribute), mode);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.weight.scales.data);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.x.scales.data);
  if (call.weight.global_scale.data != nullptr)
    set(CUBLASLT_MATMUL_DESC_POINTER_MODE, std::int32_t{CUBLASLT_POINTER_MODE_DEVICE});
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

}  // namespace

void launch_cublaslt(const LinearCall& call, const LinearProblem& problem, CublasLtWorkspace workspace, Stream stream) {
  const hardware::RelaxedCapture relaxed;  // It loads kernels when they are first used.
  cublasLtHandle_t handle = cublaslt_handle(call.device);
  const Matrix addend = call.residual.value_or(call.out);
  const auto matmul = describe(call, problem, stream);
  const auto a = describe(call.weight.values, problem.weight.values.order);
  const auto b = describe(call.x.values, problem.x.values.order);
  const auto c = describe(addend, Order::row_major);
  const auto d = describe(call.out, Order::row_major);

  // An algorithm is valid for one row count only. The library keeps its own cache of these answers.
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublaslt().cublasLtMatmulAlgoGetHeuristic(handle, matmul.get(), a.get(), b.get(), c.get(), d.get(),
                                                  preference_for(problem, workspace.bytes).get(), 1, &best, &found),
        "choosing an algorithm");
  if (found == 0) throw Error(ErrorKind::unsupported, "cuBLASLt has no algorithm for this call");

  const std::array<float, 2> on_host{1, call.residual ? 1.0F : 0.0F};
  const auto* on_device = static_cast<const float*>(call.weight.global_scale.data);
  const float* factors = on_device != nullptr ? on_device : on_host.data();
  check(cublaslt().cublasLtMatmul(handle, matmul.get(), factors, call.weight.values.data, a.get(), call.x.values.data,
                                  b.get(), factors + 1, addend.data, c.get(), call.out.data, d.get(), &best.algo,
                                  workspace.data, workspace.bytes, stream),
        "multiplying");
}

}  // namespace warpfit::ops
