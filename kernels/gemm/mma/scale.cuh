#pragma once

#include "kernels/gemm/mma/config.hpp"
#include "kernels/ptx/global.cuh"

namespace warpfit::kernels {

/// The `row` that the classes below take. It is found once for a tile.
__device__ __forceinline__ const u8* scales_of_row(const ScaledView& operand, int row) {
  return static_cast<const u8*>(row_of(operand, row).scales.data);
}

/// A scale of either type on its way from memory. There is no branch, which would make other loads wait for this one.
class PendingScale {
 public:
  PendingScale() = default;
  __device__ __forceinline__ PendingScale(const ScaledView& operand, const u8* row, int k) {
    const int is_fp32 = operand.scales.type == Type::fp32 ? 1 : 0;
    const i64 step = operand.scales.column_stride << (2 * is_fp32);
    bits_ = load_word_or_byte(is_fp32, row + (static_cast<u32>(k) / kScaleBlock * step));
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
  __device__ __forceinline__ PendingCodes(const MmaParams& params, const u8* row, int k) {
    const i64 stride = kAtOnce == 1 ? params.weight.scales.column_stride : 1;
    const u8* first = row + (static_cast<u32>(k) / P.block * stride);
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
