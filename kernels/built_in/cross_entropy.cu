#include "kernels/built_in/crew.cuh"
#include "kernels/built_in/cross_entropy.hpp"

namespace warpfit::kernels {

extern "C" __global__ void __launch_bounds__(kLargestNormTeam, 2)
    warpfit_cross_entropy(const __grid_constant__ CrossEntropyParams params) {
  Crew crew(params.team_size);
  follow_previous_kernel();
  if (crew.index() < params.rows) LossRow(params, crew.index(), crew.lane()).measure(crew);
}

extern "C" __global__ void __launch_bounds__(kLargestNormTeam, 2)
    warpfit_cross_entropy_backward(const __grid_constant__ CrossEntropyParams params) {
  const Crew crew(params.team_size);
  follow_previous_kernel();
  if (crew.index() < params.rows) LossRow(params, crew.index(), crew.lane()).differentiate();
}

}  // namespace warpfit::kernels
