#include "kernels/built_in/quantize.hpp"
#include "kernels/built_in/threads.cuh"

namespace warpfit::kernels {

inline constexpr int kQuantizeWarps = kQuantizeThreads / kWarp;

__device__ __forceinline__ float largest_in_warp(float value) {
  return reduce_warp(value, [](float first, float second) { return fmaxf(first, second); });
}

__device__ __forceinline__ float largest_in_thread_block(float value) {
  __shared__ float of_warp[kQuantizeWarps];
  value = largest_in_warp(value);
  __syncthreads();  // The previous call's values have been read.
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return largest_in_warp(of_warp[threadIdx.x % kQuantizeWarps]);
}

/// A warp for each small block.
extern "C" __global__ void __launch_bounds__(kQuantizeThreads) warpfit_quantize_small(const QuantizeParams params) {
  const Lane in_grid = lane_in_grid();
  const Lane lane{threadIdx.x % kWarp, kWarp};
  for (i64 index = in_grid.index / kWarp; index < params.blocks; index += in_grid.count / kWarp) {
    const Block block = block_at(params, index);
    write_block(params, block, lane, largest_in_warp(amax_of(params, block, lane)));
  }
}

/// A thread block for each large one.
extern "C" __global__ void __launch_bounds__(kQuantizeThreads) warpfit_quantize_large(const QuantizeParams params) {
  const Lane lane{threadIdx.x, kQuantizeThreads};
  for (i64 index = blockIdx.x; index < params.blocks; index += gridDim.x) {
    const Block block = block_at(params, index);
    write_block(params, block, lane, largest_in_thread_block(amax_of(params, block, lane)));
  }
}

/// One scale for the tensor takes two launches of the same grid.
extern "C" __global__ void __launch_bounds__(kQuantizeThreads) warpfit_measure_tensor(const QuantizeParams params) {
  const float amax = largest_in_thread_block(amax_of(params, block_at(params, 0), lane_in_grid()));
  if (threadIdx.x == 0) params.partial_amax[blockIdx.x] = amax;
}

extern "C" __global__ void __launch_bounds__(kQuantizeThreads) warpfit_quantize_tensor(const QuantizeParams params) {
  float amax = 0;
  for (u32 i = threadIdx.x; i < gridDim.x; i += kQuantizeThreads) amax = fmaxf(amax, params.partial_amax[i]);
  write_block(params, block_at(params, 0), lane_in_grid(), largest_in_thread_block(amax));
}

}  // namespace warpfit::kernels
