#include "kernels/built_in/crew.cuh"
#include "kernels/built_in/norm.hpp"
#include "kernels/built_in/rotary.hpp"

namespace warpfit::kernels {

template <bool Backward>
__device__ __forceinline__ void stream_rows(const NormParams& params) {
  const Crew crew(params.team_size);
  StreamingTeam<Crew> team{crew, crew.lane(), params.columns};
  follow_previous_kernel();
  if (crew.index() < params.teams) run_norm<Backward>(params, team, crew.index());
}

extern "C" __global__ void __launch_bounds__(kLargestNormTeam) warpfit_norm(const NormParams params) {
  stream_rows<false>(params);
}

extern "C" __global__ void __launch_bounds__(kLargestNormTeam) warpfit_norm_backward(const NormParams params) {
  stream_rows<true>(params);
}

extern "C" __global__ void __launch_bounds__(kRotaryThreads)
    warpfit_rotary(const __grid_constant__ RotaryParams params) {
  follow_previous_kernel();
  rotate_seat<QuadAccess>(params, params.form, lane_in_grid().index);
}

}  // namespace warpfit::kernels
