#include "kernels/built_in/clear_padding.hpp"
#include "kernels/built_in/copy_groups.hpp"
#include "kernels/built_in/pointwise.hpp"
#include "kernels/built_in/threads.cuh"

namespace warpfit::kernels {

extern "C" __global__ void __launch_bounds__(kPointwiseThreads) warpfit_apply(const ApplyParams params) {
  run_pointwise(params, lane_in_grid());
}

extern "C" __global__ void __launch_bounds__(kPointwiseThreads)
    warpfit_differentiate(const DifferentiateParams params) {
  run_pointwise(params, lane_in_grid());
}

extern "C" __global__ void __launch_bounds__(kPointwiseThreads) warpfit_sum_rows(const SumRowsParams params) {
  run_pointwise(params, lane_in_grid());
}

/// `params.sums` is one row. The additions' order depends on the shape alone.
extern "C" __global__ void __launch_bounds__(kSumThreads) warpfit_sum_all_rows(const SumRowsParams params) {
  constexpr int kRowsAtOnce = kSumThreads / kQuadsPerSum;
  constexpr int kLoadsInFlight = 4;
  const i64 column = ((i64{blockIdx.x} * kQuadsPerSum) + (threadIdx.x % kQuadsPerSum)) * kQuad;
  follow_previous_kernel();
  Quad sums{};
  for (i64 first = threadIdx.x / kQuadsPerSum; first < params.input_rows; first += kLoadsInFlight * kRowsAtOnce) {
    RawQuad raw[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const i64 row = first + (i * kRowsAtOnce);
      raw[i] = fetch(params.input, place_at(row, column, row < params.input_rows ? params.columns : column));
    }
    for (const RawQuad& each : raw) {
      const Quad values = decode(params.input.type, each);
      for (int i = 0; i < kQuad; ++i) sums.at[i] += values.at[i];
    }
  }

  __shared__ Quad shares[kSumThreads];
  for (u32 half = kSumThreads / 2; half >= kQuadsPerSum; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) shares[threadIdx.x] = sums;
    __syncthreads();
    for (int i = 0; i < kQuad && threadIdx.x < half; ++i) sums.at[i] += shares[threadIdx.x + half].at[i];
  }
  if (threadIdx.x < kQuadsPerSum) store_floats(params.sums, place_at(0, column, params.columns), sums);
}

/// Unlike a memset, it lets the kernel that follows get ready while the one before it ends.
extern "C" __global__ void __launch_bounds__(kWarp) warpfit_clear_word(u32* word) {
#ifdef WARPFIT_DEPENDENT_LAUNCH
  let_next_kernel_start();
  wait_for_previous_kernel();
#endif
  if (threadIdx.x == 0) *word = 0;
}

extern "C" __global__ void __launch_bounds__(kPointwiseThreads) warpfit_copy_groups(const CopyGroupsParams params) {
  run_pointwise(params, lane_in_grid());
}

extern "C" __global__ void __launch_bounds__(kPointwiseThreads) warpfit_clear_padding(const ClearPaddingParams params) {
  run_pointwise(params, lane_in_grid());
}

}  // namespace warpfit::kernels
