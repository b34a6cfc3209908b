#pragma once

#include <cuda.h>

#include <optional>
#include <string_view>

#include "hardware/library.hpp"
#include "hardware/target.hpp"
#include "warpfit/device.hpp"

// Every driver from CUDA 12.0 on has all of these.
#define WARPFIT_DRIVER_FUNCTIONS(X)    \
  X(cuInit)                            \
  X(cuDriverGetVersion)                \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGetName)                   \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceTotalMem)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuCtxGetCurrent)                   \
  X(cuCtxSetCurrent)                   \
  X(cuCtxGetDevice)                    \
  X(cuCtxSynchronize)                  \
  X(cuLibraryLoadData)                 \
  X(cuLibraryUnload)                   \
  X(cuLibraryGetKernel)                \
  X(cuKernelGetFunction)               \
  X(cuKernelGetAttribute)              \
  X(cuKernelSetAttribute)              \
  X(cuLaunchKernelEx)                  \
  X(cuOccupancyMaxActiveClusters)      \
  X(cuTensorMapEncodeTiled)            \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemAllocAsync)                   \
  X(cuMemFreeAsync)                    \
  X(cuMemPoolCreate)                   \
  X(cuMemPoolSetAttribute)             \
  X(cuMemAllocFromPoolAsync)           \
  X(cuMemcpyHtoD)                      \
  X(cuMemcpyDtoH)                      \
  X(cuMemcpyHtoDAsync)                 \
  X(cuMemcpyDtoHAsync)                 \
  X(cuMemcpyDtoDAsync)                 \
  X(cuMemsetD8Async)                   \
  X(cuMemsetD32Async)                  \
  X(cuStreamCreate)                    \
  X(cuStreamDestroy)                   \
  X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent)                 \
  X(cuStreamIsCapturing)               \
  X(cuStreamBeginCapture)              \
  X(cuStreamEndCapture)                \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventSynchronize)                \
  X(cuGraphInstantiate)                \
  X(cuGraphLaunch)                     \
  X(cuGraphExecDestroy)                \
  X(cuGraphDestroy)

// From CUDA 12.5 on.
#define WARPFIT_GREEN_CONTEXT_FUNCTIONS(X) \
  X(cuDeviceGetDevResource)                \
  X(cuDevSmResourceSplitByCount)           \
  X(cuDevResourceGenerateDesc)             \
  X(cuGreenCtxCreate)                      \
  X(cuGreenCtxGetDevResource)              \
  X(cuGreenCtxStreamCreate)                \
  X(cuStreamGetGreenCtx)

namespace warpfit::hardware {

/// libcuda's functions, under their own names: `driver().cuMemAlloc(&pointer, bytes)`.
struct Driver {
  // NOLINTBEGIN(readability-identifier-naming)
  WARPFIT_DRIVER_FUNCTIONS(WARPFIT_DECLARE_FUNCTION)
  /// Bound to the first version, because the header's needs a 12.8 driver.
  WARPFIT_DECLARE_FUNCTION(cuEventElapsedTime)
  WARPFIT_GREEN_CONTEXT_FUNCTIONS(WARPFIT_DECLARE_FUNCTION)
  // NOLINTEND(readability-identifier-naming)
  bool has_green_contexts = false;
};

/// Loads and initialises CUDA on first use. Throws `Error` if there is no usable GPU.
[[nodiscard]] const Driver& driver();

/// Why `gpu_count()` is 0; empty if it is not. Initialises CUDA.
[[nodiscard]] std::optional<Refusal> driver_problem();

/// The CUDA version that the installed driver supports. Does not initialise CUDA.
[[nodiscard]] std::optional<Version> driver_version();

/// Throws `Error` if there is no such GPU.
[[nodiscard]] CUdevice device_handle(int ordinal);

/// The GPU of the calling thread's context; 0 if it has none.
[[nodiscard]] int current_ordinal();

[[noreturn]] void throw_driver_error(CUresult result, std::string_view what);

/// Throws `Error`, naming `what` was being done, unless the call succeeded.
inline void check(CUresult result, std::string_view what) {
  if (result != CUDA_SUCCESS) throw_driver_error(result, what);
}

/// While it lives, a context of the GPU is current: the caller's if it is one, else the primary context.
class ContextGuard {
 public:
  explicit ContextGuard(int ordinal);
  ~ContextGuard();
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard(ContextGuard&&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ContextGuard& operator=(ContextGuard&&) = delete;

 private:
  CUcontext previous_ = nullptr;
  const Driver* switched_with_ = nullptr;  ///< Null if there is nothing to restore.
};

/// While it lives, this thread may load code and allocate without invalidating a graph capture.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture(RelaxedCapture&&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(RelaxedCapture&&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  const Driver* driver_;
  bool exchanged_;
};

}  // namespace warpfit::hardware
