#pragma once

#include "kernels/built_in/norm_params.hpp"
#include "kernels/built_in/threads.cuh"

namespace warpfit::kernels {

/// The threads that share a row: a power of two up to a warp, or a thread block of whole warps.
class Crew {
 public:
  using Sum = float;

  __device__ __forceinline__ explicit Crew(int size) : size_(size) {}

  [[nodiscard]] __device__ __forceinline__ u32 index() const {
    return size_ > kWarp ? blockIdx.x : (blockIdx.x * (norm_threads(size_) / size_)) + (threadIdx.x / size_);
  }
  [[nodiscard]] __device__ __forceinline__ Lane lane() const {
    return {size_ > kWarp ? threadIdx.x : threadIdx.x & (size_ - 1), static_cast<u32>(size_)};
  }

  /// Every thread gets the same result.
  __device__ __forceinline__ float add(float value) {
    return reduce(value, [](float first, float second) { return first + second; });
  }
  __device__ __forceinline__ float largest(float value) {
    return reduce(value, [](float first, float second) { return fmaxf(first, second); });
  }

 private:
  template <class Combine>
  __device__ __forceinline__ float reduce(float value, Combine combine) {
    const u32 lanes = size_ >= kWarp ? kWholeWarp : ((1U << size_) - 1) << (threadIdx.x % kWarp & -size_);
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      if (distance < size_) value = combine(value, __shfl_xor_sync(lanes, value, distance));
    }
    if (size_ <= kWarp) return value;

    // With two sets in turn, the next call's barrier keeps this one's values until all have read them.
    __shared__ float of_warp[2][kLargestNormTeam / kWarp];
    turn_ ^= 1;
    if (threadIdx.x % kWarp == 0) of_warp[turn_][threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warp[turn_][0];
    for (int warp = 1; warp < size_ / kWarp; ++warp) value = combine(value, of_warp[turn_][warp]);
    return value;
  }

  int size_;
  int turn_ = 0;
};

}  // namespace warpfit::kernels
