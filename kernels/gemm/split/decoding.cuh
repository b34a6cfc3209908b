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

/// FP4 is cheapest to read with `ldmatrix`, which gives lane t of a row values 8t to 8t + 7 of each 32, and to widen in
/// pairs that lie 4 apart. A product does not mind the order of K, so one warp puts the stage's `rows` of x in that
/// order.
template <SplitConfig C>
__device__ __forceinline__ void order_for_fp4(u32 x, int rows) {
  constexpr int kTileBytes = C.x_tile().bytes();
  // Eight neighbouring lanes take eight rows, which the swizzle spreads over the banks.
  const int first_byte = lane_index() / 8 % 2 * 64;
#pragma unroll 1
  for (int row = lane_index() % 8; row - (lane_index() % 8) < min(rows, C.tokens); row += 8) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 tile = x + (((2 * half) + (lane_index() / 16)) * kTileBytes);
      u32 pairs[4][4];
#pragma unroll
      for (int t = 0; t < 4; ++t) {
        const uint4 eight = load_shared_uint4(tile + swizzled(row, first_byte + (16 * t)));
        pairs[t][0] = eight.x;
        pairs[t][1] = eight.y;
        pairs[t][2] = eight.z;
        pairs[t][3] = eight.w;
        pair_apart(pairs[t]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        store_shared(tile + swizzled(row, first_byte + (16 * i)),
                     uint4{pairs[0][i], pairs[1][i], pairs[2][i], pairs[3][i]});
      }
    }
  }
}

/// The four lanes that share two rows of a microscaled weight take turns at their scales, a byte at a time, so the
/// scales may lie anywhere. They are loaded a block of K ahead.
template <SplitConfig C>
class MicroscaledRows {
 public:
  /// A part of a block of K.
  static constexpr int kSteps = 2;
  using Fragments = u32[kSteps][4];

  __device__ __forceinline__ MicroscaledRows(const SplitParams& params, const OperandTile<C.weight_tile()>& tile,
                                             int row, int first_block)
      : params_(params),
        row_(row),
        scales_{tile.template scale_at<C.weight_scale>(params.weight_scales, row, 0),
                tile.template scale_at<C.weight_scale>(params.weight_scales, row + 8, 0)} {
    load_scales(first_block);
  }

  __device__ __forceinline__ void begin_block(int block) {
#pragma unroll
    for (int i = 0; i < kScalesPerLane; ++i) {
      const u32 codes = codes_[i][0] | (codes_[i][1] << 8);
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
    // Of NVFP4's two scales for a part, a lane's values all have the same.
    const int scale = kNvfp4 ? 2 * part : part;
    const u32 factors =
        __shfl_sync(kAllLanes, factors_[scale / 4], (scale % 4) + (kNvfp4 ? lane_index() % 4 / 2 : 0), 4);
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      u32& pair = fragments[i / 4][i % 4];
      pair = scale_pair<C.x>(C.fp4 && !kNvfp4 ? multiply_pairs<C.x>(pair, kPlacedUnits) : pair, factors, i % 2);
    }
  }

 private:
  static constexpr Features kFeatures{.bf16_tensor_cores = true, .fp8_convert = true};
  static constexpr bool kNvfp4 = C.weight_scale == Type::e4m3;
  static constexpr int kScalesPerLane = C.depth() / (kNvfp4 ? 16 : 32) / 4;
  static_assert(kNvfp4 || C.x == Type::bf16);

  /// Past the row's end the values are zeros, and its last scale will do.
  __device__ __forceinline__ void load_scales(int block) {
#pragma unroll
    for (int i = 0; i < kScalesPerLane; ++i) {
      const int scale = min((4 * ((block * kScalesPerLane) + i)) + (lane_index() % 4), params_.last_scale);
      const i64 offset = scale * params_.weight_scales.view.column_stride;
      codes_[i][0] = scales_[0][offset];
      codes_[i][1] = scales_[1][offset];
    }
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
