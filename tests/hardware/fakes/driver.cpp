// A libcuda that describes invented machines and records calls. It runs nothing, but acts out the faults that
// jit/faulty_nvrtc.hpp puts in an image.
#include <cuda.h>
#include <elf.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string_view>

#include "hardware/fake_driver.hpp"

using warpfit::testing::FakeDriver;

struct CUctx_st {
  int gpu;
};

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" FakeDriver* fake_driver_state() {
  static FakeDriver state;
  return &state;
}

namespace {

FakeDriver& fake() { return *fake_driver_state(); }

CUcontext context_of(int gpu) {
  static std::array<CUctx_st, 8> contexts{};
  if (gpu < 0) return nullptr;
  contexts.at(gpu).gpu = gpu;
  return &contexts.at(gpu);
}

template <class Result, class Value>
CUresult answer(Result* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

CUresult load_code() {
  if (fake().capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) fake().broke_a_capture = true;
  return fake().current < 0 ? CUDA_ERROR_INVALID_CONTEXT : fake().load_result;
}

/// Images may be loaded in parallel.
std::mutex loading;

/// Handles of libraries and kernels are their image's address.
bool names_symbol(const void* image, std::string_view symbol) {
  const auto* bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) != 0) return std::string_view(bytes).find(symbol) != std::string_view::npos;
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  return std::string_view(bytes, header.e_shoff).find(symbol) != std::string_view::npos;
}

CUresult wait_for_kernels() {
  if (fake().capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) fake().broke_a_capture = true;
  while (fake().hangs) pause();
  return fake().trapped ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
  fake().initialised = true;
  return fake().init_result;
}

CUresult cuDriverGetVersion(int* version) { return answer(version, fake().version); }
CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return answer(name, "CUDA_ERROR_FAKE"); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return answer(text, "a fake failure"); }
CUresult cuDeviceGetCount(int* count) { return answer(count, static_cast<int>(fake().gpus.size())); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) { return answer(bytes, size_t{10} << 30); }

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::snprintf(name, length, "%s", fake().gpus.at(device).name.c_str());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const auto& gpu = fake().gpus.at(device);
  const std::map<CUdevice_attribute, int> values{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.capability.major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.capability.minor},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu.sms},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 1280},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu.shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, gpu.shared_bytes + 1024},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, warpfit::testing::kFakeL2Bytes},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'500'000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, gpu.memory_clock_khz},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 256}};
  return values.contains(attribute) ? answer(value, values.at(attribute)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return answer(context, context_of(device)); }
CUresult cuCtxGetCurrent(CUcontext* context) { return answer(context, context_of(fake().current)); }

CUresult cuCtxGetDevice(CUdevice* device) {
  return fake().current < 0 ? CUDA_ERROR_INVALID_CONTEXT : answer(device, fake().current);
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ++fake().context_switches;
  return answer(&fake().current, context == nullptr ? -1 : context->gpu);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, fake().capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* /*options*/, void** /*values*/,
                           unsigned /*count*/, CUlibraryOption* /*library_options*/, void** /*library_values*/,
                           unsigned /*library_count*/) {
  const std::scoped_lock lock(loading);
  *library = reinterpret_cast<CUlibrary>(reinterpret_cast<std::uintptr_t>(image));
  const std::string_view start = fake().images.emplace_back(static_cast<const char*>(image));
  return start == "not an image" ? CUDA_ERROR_INVALID_IMAGE : load_code();
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* /*name*/) {
  return answer(kernel, reinterpret_cast<CUkernel>(library));
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  *function = reinterpret_cast<CUfunction>(kernel);
  return load_code();
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel /*kernel*/, CUdevice /*device*/) {
  if (attribute != CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  return answer(value, fake().static_shared_bytes);
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel /*kernel*/, CUdevice device) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  const std::scoped_lock lock(loading);
  return answer(&fake().dynamic_shared_limit[device], value);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params, void** /*extra*/) {
  if (fake().trapped) return CUDA_ERROR_LAUNCH_FAILED;
  fake().launches.push_back(
      {*config, {config->attrs, config->attrs + config->numAttrs}, *params, !names_symbol(function, "injected_wrong")});
  fake().trapped = names_symbol(function, "injected_trap");
  fake().hangs = fake().hangs || names_symbol(function, "injected_hang");
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  fake().stream_flags.push_back(flags);
  ++fake().live_streams;
  return answer(stream, reinterpret_cast<CUstream>(&fake().live_streams));
}

CUresult cuStreamDestroy(CUstream /*stream*/) { return answer(&fake().live_streams, fake().live_streams - 1); }

CUresult cuStreamSynchronize(CUstream stream) {
  if (stream == nullptr) fake().waited_for_other_work = true;
  return wait_for_kernels();
}

CUresult cuCtxSynchronize() { return cuStreamSynchronize(nullptr); }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
