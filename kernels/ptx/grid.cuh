#pragma once

#include "kernels/parts/types.hpp"

// Where a thread stands, and how blocks and kernels wait for each other.
namespace warpfit::kernels {

inline constexpr u32 kAllLanes = 0xffffffffU;

/// Unlike one derived from `threadIdx`, this value is read again when registers are short, and not spilled.
__device__ __forceinline__ int lane_index() {
  int lane = 0;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(lane >= 0 && lane < kWarp);
  return lane;
}

/// The shuffle tells the compiler that the value is uniform, so addresses built on it stay in uniform registers.
__device__ __forceinline__ int warp_index() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarp), 0); }

/// True in one lane of a converged warp, the same lane every time.
__device__ __forceinline__ bool elect_one() {
  u32 elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// Orders execution, and barrier set-up, but not ordinary stores: releasing those would cost a GPU-wide fence.
__device__ __forceinline__ void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
__device__ __forceinline__ void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

/// Named barrier 0 is `__syncthreads`.
__device__ __forceinline__ void named_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void named_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Until this returns, the previous kernel may still be writing any global memory, weights included.
template <bool Dependent = true>
__device__ __forceinline__ void wait_for_previous_kernel() {
  if constexpr (Dependent) asm volatile("griddepcontrol.wait;" ::: "memory");
}

template <bool Dependent = true>
__device__ __forceinline__ void let_next_kernel_start() {
  if constexpr (Dependent) asm volatile("griddepcontrol.launch_dependents;");
}

template <int Registers>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace warpfit::kernels
