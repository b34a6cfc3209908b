// The simt family's attention, and the passes that it shares with the tensor-core families, here for any layout.
#include "kernels/attention/passes/merge.cuh"
#include "kernels/attention/passes/rows.cuh"
#include "kernels/attention/simt/backward.cuh"
#include "kernels/attention/simt/forward.cuh"

namespace warpfit::kernels::simt {

extern "C" __global__ void __launch_bounds__(kThreads, 2) warpfit_attend(const __grid_constant__ Params p) {
  Forward<kManyRows>::run(p);
}

extern "C" __global__ void __launch_bounds__(kThreads, 4) warpfit_attend_few(const __grid_constant__ Params p) {
  Forward<kFewRows>::run(p);
}

extern "C" __global__ void __launch_bounds__(kThreads, 2) warpfit_differentiate(const __grid_constant__ Params p) {
  Backward::run(p);
}

extern "C" __global__ void warpfit_upload(const __grid_constant__ UploadParams p) {
  if (threadIdx.x < p.count) p.to[threadIdx.x] = p.instructions[threadIdx.x];
}

extern "C" __global__ void warpfit_settle(const __grid_constant__ SettleParams p) { settle(p); }

extern "C" __global__ void warpfit_merge(const __grid_constant__ MergeParams p) { Merge<Features{}, Access{}>::run(p); }

extern "C" __global__ void warpfit_prepare_rows(const __grid_constant__ RowParams p) {
  constexpr int kRoundsOfLargestHead = 8;
  PrepareRows<Features{}, Access{}, Access{}, kRoundsOfLargestHead>::run(p);
}

extern "C" __global__ void __launch_bounds__(kSinkThreads) warpfit_sink_gradients(const __grid_constant__ RowParams p) {
  SinkGradients<Features{}>::run(p);
}

}  // namespace warpfit::kernels::simt
