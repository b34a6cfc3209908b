#pragma once

#include <cuda.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "hardware/library.hpp"
#include "warpfit/device.hpp"

namespace warpfit::testing {

inline constexpr int kFakeL2Bytes = 1 << 20;

struct FakeGpu {
  std::string name;
  Version capability;
  int sms = 0;
  int shared_bytes = 101376;
  int memory_clock_khz = 1'000'000;
};

struct FakeLaunch {
  CUlaunchConfig config;
  std::vector<CUlaunchAttribute> attributes;
  const void* params;
  bool computed = true;  ///< False for a kernel that jit/faulty_nvrtc.hpp made wrong.
};

/// The machine that the fake libcuda reports, and what was asked of it.
struct FakeDriver {
  std::vector<FakeGpu> gpus;
  int version = 13000;
  CUresult init_result = CUDA_SUCCESS;
  CUresult load_result = CUDA_SUCCESS;
  int static_shared_bytes = 1024;
  bool memory_is_full = false;

  bool initialised = false;
  int current = -1;  ///< The GPU whose context is current.
  int context_switches = 0;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool broke_a_capture = false;        ///< Code was loaded, or a stream waited for, outside relaxed mode.
  bool waited_for_other_work = false;  ///< For the context, or the default stream.
  bool trapped = false;
  bool hangs = false;
  std::vector<unsigned> stream_flags;
  int live_streams = 0;
  std::vector<const char*> images;
  std::map<int, int> dynamic_shared_limit;  ///< By GPU.
  std::vector<FakeLaunch> launches;
};

inline std::filesystem::path fake_driver_path() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "fakes" / "libcuda.so.1";
}

inline FakeDriver& fake_driver() {
  FakeDriver* (*state)() = nullptr;
  std::get<hardware::Library>(hardware::Library::open(fake_driver_path())).bind(state, "fake_driver_state");
  return *state();
}

/// In a fresh process, makes the library see these GPUs, whatever the machine has.
inline FakeDriver& use_fake_driver(std::vector<FakeGpu> gpus) {
  fake_driver().gpus = std::move(gpus);
  return fake_driver();
}

}  // namespace warpfit::testing
