#pragma once

#include <cublasLt.h>

#include <string_view>

#include "hardware/library.hpp"

#define WARPFIT_CUBLASLT_FUNCTIONS(X)     \
  X(cublasLtCreate)                       \
  X(cublasLtGetStatusString)              \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)

namespace warpfit::ops {

struct CublasLt {
  WARPFIT_CUBLASLT_FUNCTIONS(WARPFIT_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
};

/// Loads the library on first use. Throws `Error` if it is missing.
[[nodiscard]] const CublasLt& cublaslt();

/// The GPU's handle, shared by all threads. The GPU's context must be current.
[[nodiscard]] cublasLtHandle_t cublaslt_handle(int ordinal);

/// Throws `Error`, naming `what` was being done, unless the call succeeded. What cuBLASLt refuses before it launches
/// anything is `unsupported`.
void check(cublasStatus_t status, std::string_view what);

}  // namespace warpfit::ops
