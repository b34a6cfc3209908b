// The fake libcuda's graphs, events and memory.
#include <cuda.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "hardware/fake_timing.hpp"

using warpfit::testing::FakeDriver;
using warpfit::testing::FakeTiming;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(cppcoreguidelines-no-malloc, cppcoreguidelines-owning-memory)
struct CUgraph_st {
  double us;
};
struct CUgraphExec_st {
  double us;
};
struct CUevent_st {
  double us;
};

extern "C" FakeDriver* fake_driver_state();

extern "C" FakeTiming* fake_timing_state() {
  static FakeTiming state;
  return &state;
}

namespace {

FakeTiming& fake() { return *fake_timing_state(); }

double capture_start_us = 0;

template <class Object>
CUresult create(Object** object, double us) {
  ++fake().live_objects;
  *object = new Object{us};
  return CUDA_SUCCESS;
}

template <class Object>
CUresult destroy(Object* object) {
  --fake().live_objects;
  delete object;
  return CUDA_SUCCESS;
}

void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult use_memory(CUstream stream) {
  const bool is_relaxed = fake_driver_state()->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  if (stream == nullptr || !is_relaxed) fake().misused = true;
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t bytes, CUstream stream) {
  std::memcpy(to, from, bytes);
  return use_memory(stream);
}

}  // namespace

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const bool is_captured = stream != nullptr && stream == fake().captured_by_caller;
  *status = is_captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream /*stream*/, CUstreamCaptureMode /*mode*/) {
  if (fake().is_capturing) return CUDA_ERROR_ILLEGAL_STATE;
  fake().is_capturing = true;
  capture_start_us = fake().clock_us;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* graph) {
  fake().is_capturing = false;
  return create(graph, std::exchange(fake().clock_us, capture_start_us) - capture_start_us);
}

// NOLINTNEXTLINE(google-runtime-int): as the header declares it.
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return create(executable, graph->us);
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream /*stream*/) {
  ++fake().replays;
  fake().clock_us += graph->us;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }
CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return create(event, 0); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventSynchronize(CUevent /*event*/) { return CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  event->us = fake().clock_us;
  return CUDA_SUCCESS;
}

// The library binds the first version.
extern "C" CUresult elapsed_time(float* milliseconds, CUevent start, CUevent end) asm("cuEventElapsedTime");
CUresult elapsed_time(float* milliseconds, CUevent start, CUevent end) {
  *milliseconds = static_cast<float>((end->us - start->us) / 1e3);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  if (!fake().has_memory) return CUDA_ERROR_NOT_SUPPORTED;
  constexpr size_t kAlignment = 512;
  ++fake().live_objects;
  *address = reinterpret_cast<CUdeviceptr>(std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment));
  return use_memory(stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  --fake().live_objects;
  std::free(pointer_to(address));
  return use_memory(stream);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  std::memset(pointer_to(address), value, bytes);
  return use_memory(stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(pointer_to(to), from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, pointer_to(from), bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(pointer_to(to), pointer_to(from), bytes, stream);
}
// NOLINTEND(cppcoreguidelines-no-malloc, cppcoreguidelines-owning-memory)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
