#pragma once

#include "kernels/attention/passes/octet.cuh"
#include "kernels/attention/simt/params.hpp"

namespace warpfit::kernels::simt {

/// A term has so many bits below the largest one's first, which leaves room for 2^34 of those.
inline constexpr int kTermBits = 28;

/// A sum counts units of 2 to this power.
__device__ __forceinline__ int unit_exponent(u32 largest) { return static_cast<int>(largest >> 23) - 127 - kTermBits; }

__device__ __forceinline__ double power_of_two(int exponent) {
  return __longlong_as_double(i64{exponent + 1023} << 52);
}

/// One thread's terms. A run of them for one sum, as a learned scalar gets, makes one atomic.
class SumWriter {
 public:
  __device__ __forceinline__ void add(const Params& p, i64 index, float term) {
    const u32 largest = p.sums.largest[index];
    if (p.training == Training::measure) {
      const u32 size = bits_of(term) & kMagnitudeBits;
      if (size > largest) atomicMax(p.sums.largest + index, size);
      return;
    }
    if (index != index_) flush(p);
    index_ = index;
    total_ += __double2ll_rn(term * power_of_two(-unit_exponent(largest)));
  }

  __device__ __forceinline__ void flush(const Params& p) {
    if (total_ != 0) atomicAdd(reinterpret_cast<u64*>(p.sums.totals + index_), total_);
    total_ = 0;
  }

 private:
  i64 index_ = 0;
  u64 total_ = 0;
};

__device__ __forceinline__ void settle(const SettleParams& p) {
  for (i64 index = (i64{blockIdx.x} * kThreads) + threadIdx.x; index < p.count; index += i64{gridDim.x} * kThreads) {
    i64 offset = 0;
    i64 rest = index;
#pragma unroll 1
    for (int axis = 3; axis >= 0; --axis) {
      offset += rest % p.shape[axis] * p.to.strides[axis];
      rest /= p.shape[axis];
    }
    float sum = 0;
    if (p.sums.largest != nullptr) {
      const u32 largest = p.sums.largest[index];
      const double total = static_cast<double>(p.sums.totals[index]) * power_of_two(unit_exponent(largest));
      sum = largest >= kInfinityBits ? float_from_bits(kMagnitudeBits) : static_cast<float>(total);
    }
    if (p.adds) {
      atomicAdd(static_cast<float*>(p.to.data) + offset, sum);
    } else {
      store_floats(row_at(p.to, offset), {0, 0, 1}, {{sum}});
    }
  }
}

}  // namespace warpfit::kernels::simt
