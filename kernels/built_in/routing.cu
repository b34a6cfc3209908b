#include "kernels/built_in/routing.hpp"
#include "kernels/built_in/threads.cuh"

namespace warpfit::kernels {

extern "C" __global__ void __launch_bounds__(kRoutingThreads) warpfit_tally(const RouteParams params) {
  follow_previous_kernel();
  Router(params, lane_in_grid()).tally();
}

extern "C" __global__ void __launch_bounds__(kRoutingThreads) warpfit_gather(const RouteParams params) {
  follow_previous_kernel();
  Router(params, lane_in_grid()).gather();
}

extern "C" __global__ void __launch_bounds__(kRoutingThreads, 4) warpfit_combine(const CombineParams params) {
  follow_previous_kernel();
  combine(params, lane_in_grid());
}

extern "C" __global__ void __launch_bounds__(kRoutingThreads) warpfit_spread(const SpreadParams params) {
  follow_previous_kernel();
  spread(params, lane_in_grid());
}

}  // namespace warpfit::kernels
