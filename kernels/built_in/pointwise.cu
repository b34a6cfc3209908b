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

extern "C" __global__ void __launch_bounds__(kPointwiseThreads) warpfit_copy_groups(const CopyGroupsParams params) {
  run_pointwise(params, lane_in_grid());
}

extern "C" __global__ void __launch_bounds__(kPointwiseThreads) warpfit_clear_padding(const ClearPaddingParams params) {
  run_pointwise(params, lane_in_grid());
}

}  // namespace warpfit::kernels
