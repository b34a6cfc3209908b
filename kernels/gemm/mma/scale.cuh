#pragma once

#include "kernels/built_in/quad.hpp"

namespace warpfit::kernels {

/// A scale of either type on its way from memory. There is no branch, which would make other loads wait for this one.
class PendingScale {
 public:
  PendingScale() = default;
  __device__ __forceinline__ PendingScale(const ScaledView& operand, int row, int k) {
    const TypedView& scales = operand.scales;
    const int is_fp32 = scales.type == Type::fp32 ? 1 : 0;
    const i64 index =
        ((row >> operand.row_shift) * scales.row_stride) + (static_cast<u32>(k) / kScaleBlock * scales.column_stride);
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u32 %0, [%2]; @!p ld.global.u8 %0, [%2]; }"
                 : "=r"(bits_)
                 : "r"(is_fp32), "l"(static_cast<const u8*>(scales.data) + (index << (2 * is_fp32)))
                 : "memory");
  }

  [[nodiscard]] __device__ __forceinline__ float value(const ScaledView& operand) const {
    return operand.scales.type == Type::fp32 ? __uint_as_float(bits_) : from_e8m0(static_cast<u8>(bits_));
  }

 private:
  u32 bits_ = 0;
};

}  // namespace warpfit::kernels
