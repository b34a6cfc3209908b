#pragma once

#include "kernels/built_in/quad.hpp"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

inline constexpr u32 kWholeWarp = 0xffffffffU;

/// This thread among all of a grid that has fewer than 2^32.
__device__ __forceinline__ Lane lane_in_grid() {
  return {blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x};
}

/// Comes before any access to global memory, in a kernel that is launched as dependent. The build defines the macro
/// for the targets that have the feature, and the other images are launched in the ordinary way.
__device__ __forceinline__ void follow_previous_kernel() {
#ifdef WARPFIT_DEPENDENT_LAUNCH
  wait_for_previous_kernel();
  let_next_kernel_start();
#endif
}

/// Every lane gets the result.
template <class Combine>
__device__ __forceinline__ float reduce_warp(float value, const Combine& combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

}  // namespace warpfit::kernels
