#pragma once

#include "kernels/gemm/mma/config.hpp"
#include "kernels/ptx/global.cuh"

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
    bits_ = load_word_or_byte(is_fp32, static_cast<const u8*>(scales.data) + (index << (2 * is_fp32)));
  }

  [[nodiscard]] __device__ __forceinline__ float value(const ScaledView& operand) const {
    return operand.scales.type == Type::fp32 ? __uint_as_float(bits_) : from_e8m0(static_cast<u8>(bits_));
  }

 private:
  u32 bits_ = 0;
};

/// The codes of one row's block scales for `Depth` values of K, on their way from memory. Past K they are zeros.
template <MmaProduct P, int Depth>
class PendingCodes {
 public:
  static constexpr int kWords = P.scale_words(Depth);

  PendingCodes() = default;
  __device__ __forceinline__ PendingCodes(const MmaParams& params, int row, int k) {
    const TypedView& scales = params.weight.scales;
    const i64 stride = kAtOnce == 1 ? scales.column_stride : 1;
    const u8* first =
        static_cast<const u8*>(scales.data) + (row * scales.row_stride) + (static_cast<u32>(k) / P.block * stride);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      load_bytes_if<kAtOnce>(loaded_[i], k + (i * kAtOnce * P.block) < params.depth, first + (i * kAtOnce * stride));
    }
  }

  [[nodiscard]] __device__ __forceinline__ u32 word(int index) const {
    u32 codes = 0;
#pragma unroll
    for (int i = 0; i < 4 / kAtOnce && i < kLoads; ++i)
      codes += loaded_[(index * 4 / kAtOnce) + i] << (8 * kAtOnce * i);
    return codes;
  }

 private:
  static constexpr int kCodes = P.block == 0 ? 1 : Depth / P.block;
  static constexpr int kAtOnce = kCodes < P.scales_at_once ? kCodes : P.scales_at_once;
  static constexpr int kLoads = kCodes / kAtOnce;

  u32 loaded_[kLoads]{};
};

}  // namespace warpfit::kernels
