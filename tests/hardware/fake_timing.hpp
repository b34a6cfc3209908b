#pragma once

#include <cuda.h>

#include "hardware/fake_driver.hpp"

namespace warpfit::testing {

/// The fake libcuda's graphs, events and memory. Its clock moves only when a test says that work was done.
struct FakeTiming {
  bool has_memory = false;  ///< Device memory is then host memory.
  CUstream captured_by_caller = nullptr;

  double clock_us = 0;  ///< Add a kernel's time to launch it. In a capture, that goes to the graph.
  int replays = 0;
  int live_objects = 0;  ///< Graphs, events and blocks of memory.
  bool is_capturing = false;
  bool misused = false;  ///< Memory was used on the default stream, or outside relaxed mode.
};

inline FakeTiming& fake_timing() {
  FakeTiming* (*state)() = nullptr;
  std::get<hardware::Library>(hardware::Library::open(fake_driver_path())).bind(state, "fake_timing_state");
  return *state();
}

}  // namespace warpfit::testing
