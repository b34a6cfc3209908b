#include "hardware/driver.hpp"

#include <fmt/format.h>

#include <atomic>
#include <variant>
#include <vector>

#include "warpfit/error.hpp"

namespace warpfit {
namespace hardware {
namespace {

const std::variant<Library, Refusal>& driver_library() {
  static const auto library = Library::find({"libcuda.so.1"});
  return library;
}

std::string describe_result(const Driver& table, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (table.cuGetErrorName(result, &name) != CUDA_SUCCESS || table.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", meaning, name);
}

Driver bind_driver(const Library& library) {
  Driver table;
  WARPFIT_DRIVER_FUNCTIONS(WARPFIT_BIND_FUNCTION)
  library.bind(table.cuEventElapsedTime, "cuEventElapsedTime");
  try {
    WARPFIT_GREEN_CONTEXT_FUNCTIONS(WARPFIT_BIND_FUNCTION)
    table.has_green_contexts = true;
  } catch (const Error&) {
    table.has_green_contexts = false;
  }
  return table;
}

struct Gpu {
  CUdevice handle = 0;
  std::atomic<CUcontext> primary = nullptr;  ///< Retained on first use, since a context takes GPU memory.
};

/// CUDA, initialised. There is a problem exactly when there are no GPUs.
struct Cuda {
  Driver table;
  std::vector<Gpu> gpus;
  std::optional<Refusal> problem;
};

Cuda start_cuda() {
  if (const auto* missing = std::get_if<Refusal>(&driver_library())) {
    return {.problem =
                Refusal{"no NVIDIA driver: " + missing->reason,
                        "install NVIDIA's driver; in a container, pass the GPUs through (docker run --gpus all)"}};
  }
  if (const auto version = driver_version(); version && *version < kOldestCuda) {
    return {.problem = old_driver_refusal(*version)};
  }
  Driver table;
  try {
    table = bind_driver(std::get<Library>(driver_library()));
  } catch (const Error& error) {
    return {.problem = Refusal{error.what(), "reinstall NVIDIA's driver"}};
  }
  int count = 0;
  CUresult result = table.cuInit(0);
  if (result == CUDA_SUCCESS) result = table.cuDeviceGetCount(&count);
  if (result == CUDA_SUCCESS && count == 0) result = CUDA_ERROR_NO_DEVICE;
  std::vector<Gpu> gpus(count);
  for (int i = 0; i < count && result == CUDA_SUCCESS; ++i) result = table.cuDeviceGet(&gpus[i].handle, i);
  if (result == CUDA_SUCCESS) return {.table = table, .gpus = std::move(gpus)};
  return {.table = table,
          .problem = Refusal{"CUDA did not start: " + describe_result(table, result),
                             "check nvidia-smi and CUDA_VISIBLE_DEVICES; a process forked after CUDA started must be "
                             "spawned instead"}};
}

Cuda& cuda() {
  // Never destroyed, so that other objects' destructors may still release GPU resources at exit.
  static Cuda& state = *new Cuda(start_cuda());
  return state;
}

Gpu& gpu_at(int ordinal) {
  Cuda& state = cuda();
  if (ordinal >= 0 && ordinal < std::ssize(state.gpus)) return state.gpus[ordinal];
  if (state.problem) {
    throw_refusal(
        {fmt::format("device is {}, but there is no GPU: {}", ordinal, state.problem->reason), state.problem->remedy});
  }
  throw Error(ErrorKind::bad_value,
              fmt::format("device is {}; expected a CUDA ordinal from 0 to {}", ordinal, state.gpus.size() - 1));
}

}  // namespace

const Driver& driver() {
  const Cuda& state = cuda();
  if (state.problem) throw_refusal(*state.problem);
  return state.table;
}

std::optional<Refusal> driver_problem() { return cuda().problem; }

std::optional<Version> driver_version() {
  const auto* library = std::get_if<Library>(&driver_library());
  if (library == nullptr) return std::nullopt;
  Driver table;
  library->bind(table.cuDriverGetVersion, "cuDriverGetVersion");
  int number = 0;
  if (table.cuDriverGetVersion(&number) != CUDA_SUCCESS) return std::nullopt;
  return Version{number / 1000, number % 1000 / 10};
}

CUdevice device_handle(int ordinal) { return gpu_at(ordinal).handle; }

int current_ordinal() {
  const Cuda& state = cuda();
  CUdevice handle = 0;
  CUcontext context = nullptr;
  if (state.problem || state.table.cuCtxGetCurrent(&context) != CUDA_SUCCESS || context == nullptr) return 0;
  check(state.table.cuCtxGetDevice(&handle), "reading the current GPU");
  for (int ordinal = 0; ordinal < std::ssize(state.gpus); ++ordinal) {
    if (state.gpus[ordinal].handle == handle) return ordinal;
  }
  return 0;
}

void throw_driver_error(CUresult result, std::string_view what) {
  throw Error(ErrorKind::runtime, fmt::format("{} failed: {}", what, describe_result(driver(), result)));
}

ContextGuard::ContextGuard(int ordinal) {
  Gpu& gpu = gpu_at(ordinal);
  const Driver& table = cuda().table;
  CUdevice current = 0;
  check(table.cuCtxGetCurrent(&previous_), "reading the current context");
  // Asking for the device with no context is an error, which compute-sanitizer would report.
  if (previous_ != nullptr && table.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == gpu.handle) return;
  CUcontext primary = gpu.primary;
  if (primary == nullptr) {
    // Threads that race here retain the same context twice, which is harmless: it is never released.
    const RelaxedCapture relaxed;
    check(table.cuDevicePrimaryCtxRetain(&primary, gpu.handle), "creating the GPU's context");
    gpu.primary = primary;
  }
  check(table.cuCtxSetCurrent(primary), "switching to the GPU's context");
  switched_with_ = &table;
}

ContextGuard::~ContextGuard() {
  if (switched_with_ != nullptr) switched_with_->cuCtxSetCurrent(previous_);
}

// With no context current the exchange may be refused, and then this thread has no capture to protect.
RelaxedCapture::RelaxedCapture()
    : driver_(&driver()), exchanged_(driver_->cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS) {}

RelaxedCapture::~RelaxedCapture() {
  if (exchanged_) driver_->cuThreadExchangeStreamCaptureMode(&mode_);
}

}  // namespace hardware

int gpu_count() { return static_cast<int>(hardware::cuda().gpus.size()); }

}  // namespace warpfit
