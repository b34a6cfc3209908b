#pragma once

#include "kernels/parts/elements.cuh"
#include "kernels/prepare/params.hpp"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// Writes any scales of x as the copy engine reads them: FP32, one for each row and block of K, column-major.
template <Type T>
struct GatherScales {
  __device__ __forceinline__ static void run(const GatherScalesParams& p) {
    const u32 index = (blockIdx.x * kPrepareThreads) + threadIdx.x;
    const u32 row = index % p.rows;
    const u32 block = index / p.rows;
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (block >= p.blocks) return;
    *reinterpret_cast<float*>(address_of<Type::fp32>(p.destination, row, block)) =
        load_element<T>(p.source.view, row >> p.source.row_shift, block);
  }
};

}  // namespace warpfit::kernels
