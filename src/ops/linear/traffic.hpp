#pragma once

#include "ops/compiled/cost.hpp"
#include "ops/linear/problem.hpp"

// What the GEMMs' cost models share. A kernel's time is a fixed part plus the slowest of three streams: its SMs' work,
// L2 and memory. The constants are fitted to bench/sweep.py on an H100 SXM, as docs/kernels.md describes, and the
// device's own rates scale them.
namespace warpfit::ops {

/// What tiles of this size, or clusters of them, move.
struct Traffic {
  int rows;
  int columns;
  int x_element_bytes;
  double sharpness;
  double memory_factor = 1;
};

[[nodiscard]] double streams_us(double sm_us, const Traffic& traffic, const LinearProblem& p, const Device& device);

}  // namespace warpfit::ops
