#include "kernels/built_in/quantize.hpp"
#include "kernels/built_in/threads.cuh"
#include "kernels/gemm/groups.cuh"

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

/// Of all that `warpfit_measure_tensor` saw, with the same grid.
__device__ __forceinline__ float measured_amax(const QuantizeParams& params) {
  float amax = 0;
  for (u32 i = threadIdx.x; i < gridDim.x; i += kQuantizeThreads) amax = fmaxf(amax, params.partial_amax[i]);
  return largest_in_thread_block(amax);
}

/// The grid's y shares out the matrices.
template <class Visit>
__device__ __forceinline__ void for_each_matrix(const QuantizeParams& params, const Visit& visit) {
#pragma unroll 1
  for (int matrix = blockIdx.y; matrix < params.groups.count; matrix += gridDim.y) {
    QuantizeParams one = params;
    one.x = in_group(params.x, matrix);
    one.codes = in_group(params.codes, matrix);
    one.scales = in_group(params.scales, matrix);
    one.global_scale = in_group(params.global_scale, matrix);
    one.partial_amax += matrix * gridDim.x;
    if (params.groups.kind == Grouping::counts) {
      one.blocks = rows_of_span(params.groups, matrix, static_cast<int>(params.rows)).count * params.blocks_across;
    }
    one.block_rows = 1;
    visit(one);
  }
}

/// Gives each block to a team of threads.
template <int Team, class Visit>
__device__ __forceinline__ void for_each_block(const QuantizeParams& params, const Visit& visit) {
  const Lane in_grid = lane_in_grid();
#pragma unroll 1
  for (i64 index = in_grid.index / Team; index < params.blocks; index += in_grid.count / Team) {
    visit(block_at(params, index));
  }
}

/// A warp for each small block.
extern "C" __global__ void __launch_bounds__(kQuantizeThreads) warpfit_quantize_small(const QuantizeParams params) {
  const Lane lane{threadIdx.x % kWarp, kWarp};
  for_each_matrix(params, [&](const QuantizeParams& one) {
    for_each_block<kWarp>(
        one, [&](const Block& block) { write_block(one, block, lane, largest_in_warp(amax_of(one, block, lane))); });
  });
}

template <class Format>
__device__ __forceinline__ void quantize_microblocks(const QuantizeParams& params) {
  for_each_matrix(params, [&](const QuantizeParams& one) {
    float global_scale = 1.0F;
    if (Format::kScales == Type::e4m3 && params.global_scale.data != nullptr) {
      global_scale = global_scale_for(measured_amax(one));
      if (lane_in_grid().index == 0) write(one.global_scale.data, global_scale);
    }
    for_each_block<1>(one, [&](const Block& block) { write_microblock<Format>(one, block, global_scale); });
  });
}

extern "C" __global__ void __launch_bounds__(kQuantizeThreads, 3) warpfit_quantize_mxfp8(const QuantizeParams params) {
  quantize_microblocks<Mxfp8Block>(params);
}

extern "C" __global__ void __launch_bounds__(kQuantizeThreads, 3) warpfit_quantize_mxfp4(const QuantizeParams params) {
  quantize_microblocks<Mxfp4Block>(params);
}

/// A global scale needs `warpfit_measure_tensor` first.
extern "C" __global__ void __launch_bounds__(kQuantizeThreads, 4) warpfit_quantize_nvfp4(const QuantizeParams params) {
  quantize_microblocks<Nvfp4Block>(params);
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
  for_each_matrix(params, [&](const QuantizeParams& one) {
    const float amax = largest_in_thread_block(amax_of(one, whole_matrix(one), lane_in_grid()));
    if (threadIdx.x == 0) one.partial_amax[blockIdx.x] = amax;
  });
}

extern "C" __global__ void __launch_bounds__(kQuantizeThreads) warpfit_quantize_tensor(const QuantizeParams params) {
  write_block(params, whole_matrix(params), lane_in_grid(), measured_amax(params));
}

}  // namespace warpfit::kernels
