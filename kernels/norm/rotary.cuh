#pragma once

#include "kernels/built_in/rotary.hpp"
#include "kernels/built_in/vector_access.cuh"

namespace warpfit::kernels {

template <Features F, RotaryForm Form>
struct VectorRotary {
  __device__ __forceinline__ static void run(const RotaryParams& params) {
    rotate_seat<VectorAccess<F>>(params, Form, (blockIdx.x * kRotaryThreads) + threadIdx.x);
  }
};

}  // namespace warpfit::kernels
