#pragma once

#include "kernels/gemm/operand_tile.cuh"
#include "kernels/gemm/split/config.hpp"
#include "kernels/parts/block_scales.cuh"
#include "kernels/ptx/grid.cuh"

// A narrow weight as wgmma's left operand, widened exactly. A thread has `row` and the row 8 below it.
namespace warpfit::kernels {

template <Type T, int Steps>
__device__ __forceinline__ void widen_e4m3(u32 (&fragments)[Steps][4], u32 tile, int row, int first_step) {
  const u32 weight = tile + (2 * (lane_index() % 4));
  u16 codes[Steps * 4];
#pragma unroll
  for (int i = 0; i < Steps * 4; ++i) {
    const u32 chunk = swizzled(row, 16 * (first_step + (i / 4)));
    codes[i] = load_shared_u16(weight + chunk + ((i % 2) * 8 * kRowBytes) + (8 * ((i / 2) % 2)));
  }
#pragma unroll
  for (int i = 0; i < Steps * 4; ++i) fragments[i / 4][i % 4] = decode_e4m3_pair<T>(codes[i]);
}

/// One warp puts the `rows` of x in a stage into `order_for_fp4`.
template <SplitConfig C>
__device__ __forceinline__ void order_staged_rows(u32 x, int rows) {
  constexpr int kTileBytes = C.x_tile().bytes();
  // Eight neighbouring lanes take eight rows, which the swizzle spreads over the banks.
  const int first_byte = lane_index() / 8 % 2 * 64;
#pragma unroll 1
  for (int row = lane_index() % 8; row - (lane_index() % 8) < min(rows, C.tokens); row += 8) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 tile = x + (((2 * half) + (lane_index() / 16)) * kTileBytes);
      uint4 eights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) eights[i] = load_shared_uint4(tile + swizzled(row, first_byte + (16 * i)));
      order_for_fp4(eights);
#pragma unroll
      for (int i = 0; i < 4; ++i) store_shared(tile + swizzled(row, first_byte + (16 * i)), eights[i]);
    }
  }
}

/// The four lanes that share two rows of a microscaled weight divide their scales, and load them a block of K ahead.
template <SplitConfig C>
class MicroscaledRows {
 public:
  /// A part of a block of K.
  static constexpr int kSteps = 2;
  using Fragments = u32[kSteps][4];

  __device__ __forceinline__ MicroscaledRows(const SplitParams& params, const OperandTile<C.weight_tile()>& tile,
                                             int row, int first_block, int end_block)
      : params_(params),
        row_(row),
        scales_{tile.template scale_at<C.weight_scale>(params.weight_scales, row, 0),
                tile.template scale_at<C.weight_scale>(params.weight_scales, row + 8, 0)} {
    load_scales(first_block);
    prefetch_scales(first_block, end_block);
  }

  __device__ __forceinline__ void begin_block(int block) {
#pragma unroll
    for (int i = 0; i < kScalesPerLane; ++i) {
      const u32 codes = kRuns ? __byte_perm(codes_[i * kStep / 4][0], codes_[i * kStep / 4][1],
                                            0x40 + (0x11 * ((i * kStep % 4) + parity())))
                              : codes_[i][0] | (codes_[i][1] << 8);
      factors_[i] = kNvfp4 ? e4m3_factors<kFeatures, C.x, false>(codes) : e8m0_factors<false>(codes);
    }
    load_scales(block + 1);
  }

  /// The parts of a block come in order.
  __device__ __forceinline__ void decode(Fragments& fragments, u32 tile, int part) {
    if constexpr (C.fp4) {
      place(fragments, tile, part);
    } else {
      widen_e4m3<C.x>(fragments, tile, row_, part * kSteps);
    }
    const u32 factors =
        __shfl_sync(kAllLanes, factors_[part % kScalesPerLane], (part / kScalesPerLane) + (2 * parity()), 4);
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      u32& pair = fragments[i / 4][i % 4];
      pair = scale_pair<C.x>(C.fp4 && !kNvfp4 ? multiply_pairs<C.x>(pair, kPlacedUnits) : pair, factors, i % 2);
    }
  }

 private:
  static constexpr Features kFeatures{.bf16_tensor_cores = true, .fp8_convert = true};
  static constexpr bool kNvfp4 = C.weight_scale == Type::e4m3;
  static constexpr int kRun = C.scale_run();
  static constexpr int kStep = kNvfp4 ? 2 : 1;
  static constexpr int kScalesPerLane = kRun / kStep;
  static constexpr int kScalesPerBlock = 4 * kScalesPerLane;
  static constexpr bool kRuns = C.scale_runs && kRun > 1;
  static_assert(kNvfp4 || C.x == Type::bf16);

  /// Of NVFP4's two scales for a part, a lane's values all have the same.
  __device__ __forceinline__ static int parity() { return kNvfp4 ? lane_index() % 4 / 2 : 0; }

  /// Past the row's end the values are zeros, and its last scales will do.
  __device__ __forceinline__ void load_scales(int block) {
    const int first = (block * kScalesPerBlock) + (lane_index() % (4 / kStep) * kRun);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      if constexpr (kRuns) {
        const u8* run = scales_[lower] + static_cast<u32>(min(first, params_.last_scale + 1 - kRun));
        if constexpr (kNvfp4) {
          const uint2 words = *reinterpret_cast<const uint2*>(run);
          codes_[0][lower] = words.x;
          codes_[1][lower] = words.y;
        } else {
          codes_[0][lower] = *reinterpret_cast<const u16*>(run);
        }
      } else {
#pragma unroll
        for (int i = 0; i < kScalesPerLane; ++i) codes_[i][lower] = *scale_at(lower, first + (i * kStep) + parity());
      }
    }
  }

  /// A block ahead is too little to wait for memory, so L2 is asked for the rest while the first stage fills.
  __device__ __forceinline__ void prefetch_scales(int first_block, int end_block) const {
    constexpr int kSector = 32;
#pragma unroll 1
    for (int scale = (first_block * kScalesPerBlock) + (kSector * (1 + (lane_index() % 4)));
         scale < (end_block * kScalesPerBlock) + kSector; scale += 4 * kSector) {
      prefetch_line(scale_at(0, scale));
      prefetch_line(scale_at(1, scale));
    }
  }

  [[nodiscard]] __device__ __forceinline__ const u8* scale_at(int lower, int scale) const {
    return scales_[lower] + (min(scale, params_.last_scale) * params_.weight_scales.view.column_stride);
  }

  /// One load serves two parts.
  __device__ __forceinline__ void place(Fragments& fragments, u32 tile, int part) {
    if (part % 2 == 0) {
      load_matrices<false>(words_,
                           tile + swizzled((row_ & -16) + (lane_index() % 16), (16 * part) + (lane_index() & 16)));
    }
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      u32 pairs[4];
      place_e2m1<C.x, Pairing::apart>(words_[(2 * (part % 2)) + lower], pairs);
#pragma unroll
      for (int i = 0; i < 4; ++i) fragments[i / 2][(2 * (i % 2)) + lower] = pairs[i];
    }
  }

  const SplitParams& params_;
  int row_;
  const u8* scales_[2];
  u32 words_[4];
  u32 codes_[kScalesPerLane][2];
  u32 factors_[kScalesPerLane];  ///< The upper row's is low.
};

}  // namespace warpfit::kernels
