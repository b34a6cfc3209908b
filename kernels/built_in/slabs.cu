#include "kernels/built_in/slabs.hpp"
#include "kernels/built_in/slope.hpp"
#include "kernels/built_in/threads.cuh"
#include "kernels/built_in/vector_access.cuh"

namespace warpfit::kernels {

#ifdef WARPFIT_BF16_CONVERT
using SlabAccess = VectorAccess<Features{.bf16_tensor_cores = true}>;
#else
using SlabAccess = VectorAccess<Features{}>;
#endif
using SlabValues = SlabAccess::Values;

/// Calls `apply(activation, i)` for each value of a vector, with one branch for them all.
template <class Apply>
__device__ __forceinline__ void for_each_value(Activation activation, const Apply& apply) {
  const auto is = [&](Activation constant) {
    if (activation != constant) return false;
#pragma unroll
    for (int i = 0; i < kSlabVector; ++i) apply(constant, i);
    return true;
  };
  using enum Activation;
  static_cast<void>(is(silu) || is(gelu) || is(gelu_tanh) || is(relu) || is(clamped_swiglu) || is(none));
}

/// One thread's vector of each of its warp's rows.
template <Type T>
class SlabThread {
 public:
  struct Row {
    SlabAccess::Raw sums[2];
    SlabAccess::Raw operand;
  };

  __device__ __forceinline__ explicit SlabThread(const SlabParams& p)
      : p_(p), column_((blockIdx.x * kSlabColumns) + (threadIdx.x % kWarp * kSlabVector)) {}

  __device__ __forceinline__ void activate_rows() const {
    each_row([&](i64 row, SlabValues& first, const SlabValues& second, const SlabValues& residual) {
      for_each_value(p_.activation, [&](Activation activation, int i) {
        first.at[i] = activate(activation, first.at[i]) * (p_.gated ? gate_factor(activation, second.at[i]) : 1.0F);
      });
#pragma unroll
      for (int i = 0; i < kSlabVector; ++i) first.at[i] += p_.operand.data != nullptr ? residual.at[i] : -0.0F;
      store(row, 0, first);
    });
  }

  __device__ __forceinline__ void differentiate_rows(float (&by_warp)[kSlabWarps][kSlabColumns]) const {
    SlabValues totals[2]{};
    each_row([&](i64 row, SlabValues& first, SlabValues& second, const SlabValues& grad_out) {
      for_each_value(p_.activation, [&](Activation activation, int i) {
        to_gradients(activation, p_.gated, grad_out.at[i], first.at[i], second.at[i]);
        totals[0].at[i] += first.at[i];
        totals[1].at[i] += second.at[i];
      });
      if (p_.result.data != nullptr) store(row, 0, first);
      if (p_.gated) store(row, 1, second);
    });
    if (p_.totals.data != nullptr) write_totals(totals[0], 0, by_warp);
    if (p_.totals.data != nullptr && p_.gated) write_totals(totals[1], 1, by_warp);
  }

 private:
  static constexpr int kRowsInFlight = 2;

  [[nodiscard]] __device__ __forceinline__ TypedView line(const View& view, i64 row, int half) const {
    return {static_cast<u16*>(view.data) + (row * view.row_stride) + (half * p_.columns), 0, 1, T};
  }

  __device__ __forceinline__ void store(i64 row, int half, const SlabValues& values) const {
    SlabAccess::store(line(p_.result, row, half), column_, p_.columns, values);
  }

  template <class Visit>
  __device__ __forceinline__ void each_row(const Visit& visit) const {
    const i64 start = i64{blockIdx.y} * p_.slab_rows;
    const i64 end = smaller(start + p_.slab_rows, p_.rows);
#pragma unroll 1
    for (i64 first = start + (threadIdx.x / kWarp); first < end; first += kRowsInFlight * kSlabWarps) {
      Row rows[kRowsInFlight];
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        const i64 row = first + (i * kSlabWarps);
        const auto fetch = [&](const View& view, int half, bool wanted) {
          return SlabAccess::fetch(line(view, row, half), column_, wanted && row < end ? p_.columns : 0);
        };
        rows[i] = {{fetch(p_.sums, 0, p_.sums.data != nullptr), fetch(p_.sums, 1, p_.gated)},
                   fetch(p_.operand, 0, p_.operand.data != nullptr)};
      }
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        if (first + (i * kSlabWarps) >= end) break;
        SlabValues sums[2] = {SlabAccess::decode(T, rows[i].sums[0]), SlabAccess::decode(T, rows[i].sums[1])};
        visit(first + (i * kSlabWarps), sums[0], sums[1], SlabAccess::decode(T, rows[i].operand));
      }
    }
  }

  /// The warps' totals are added in a fixed order.
  __device__ __forceinline__ void write_totals(const SlabValues& own, int half,
                                               float (&by_warp)[kSlabWarps][kSlabColumns]) const {
    static_assert(kSlabWarps == kSlabVector, "a thread for each column");
    if (half > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kSlabVector; ++i) by_warp[threadIdx.x / kWarp][(column_ % kSlabColumns) + i] = own.at[i];
    __syncthreads();
    float total = 0;
#pragma unroll
    for (const auto& warp : by_warp) total += warp[threadIdx.x];
    float* const row = static_cast<float*>(p_.totals.data) + (blockIdx.y * p_.totals.row_stride) + (half * p_.columns);
    if (const u32 column = (blockIdx.x * kSlabColumns) + threadIdx.x; column < p_.columns) row[column] = total;
  }

  const SlabParams& p_;
  u32 column_;
};

extern "C" __global__ void __launch_bounds__(kSlabWarps* kWarp, 4) warpfit_activate_slabs(const SlabParams params) {
  follow_previous_kernel();
  if (params.type == Type::bf16) SlabThread<Type::bf16>(params).activate_rows();
  if (params.type == Type::fp16) SlabThread<Type::fp16>(params).activate_rows();
}

/// With no activation, sums or result, it only adds up the columns of its operand.
extern "C" __global__ void __launch_bounds__(kSlabWarps* kWarp, 3)
    warpfit_differentiate_slabs(const SlabParams params) {
  __shared__ float by_warp[kSlabWarps][kSlabColumns];
  follow_previous_kernel();
  if (params.type == Type::bf16) SlabThread<Type::bf16>(params).differentiate_rows(by_warp);
  if (params.type == Type::fp16) SlabThread<Type::fp16>(params).differentiate_rows(by_warp);
}

}  // namespace warpfit::kernels
