// The simt family's kernel for few rows, where the time goes into reading the weight. Each warp streams two of its rows
// through registers against up to eight rows of x, which the thread block keeps in shared memory as fp32.
#include "kernels/built_in/readers.cuh"
#include "kernels/built_in/threads.cuh"
#include "kernels/built_in/tiles.cuh"

namespace warpfit::kernels {

inline constexpr int kRows = kFewRowsTile.rows;
inline constexpr int kWidth = kFewRowsTile.width;
inline constexpr int kChunk = kFewRowsTile.depth;
inline constexpr int kWarps = kSimtThreads / kWarp;
inline constexpr int kRowsPerWarp = kWidth / kWarps;
/// A warp reads one block of a row at once.
inline constexpr int kBlocks = kChunk / kScaleBlock;
static_assert(kChunk == kSimtThreads * kQuad && kScaleBlock == kWarp * kQuad);

using Sums = float[kRowsPerWarp][kRows];

__device__ __forceinline__ void stage_x(const SimtLinearParams& params, const Tile& tile, int rows, i64 chunk,
                                        float* shared) {
  __syncthreads();
#pragma unroll 1
  for (int row = 0; row < rows; ++row) {
    const Quad quad =
        load_locally_scaled(tile.operand(params.x), place_at(tile.row + row, chunk + threadIdx.x * kQuad, tile.depth));
    write(shared + row * kChunk + threadIdx.x * kQuad, make_float4(quad.at[0], quad.at[1], quad.at[2], quad.at[3]));
  }
  __syncthreads();
}

/// What a warp multiplies: `rows` rows of x by its own rows of the weight.
struct Share {
  int rows;
  u32 depth;
  ScaledView lines[kRowsPerWarp];
};

/// `Count` blocks of the warp's rows of the weight, on their way from global memory.
template <class Reader, int Count>
struct Batch {
  RawQuad raw[Count][kRowsPerWarp];
  float scales[kRowsPerWarp];  ///< Where they are coarse, lane b holds those of block b.
  u8 fine_scales[Count][kRowsPerWarp];
  static_assert(Reader::kBlocks != Blocks::any || Count == 1);

  __device__ __forceinline__ Batch(const Share& share, u32 column) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int w = 0; w < kRowsPerWarp; ++w) {
      const ScaledView& line = share.lines[w];
#pragma unroll
      for (int b = 0; b < Count; ++b) {
        const Place place = place_at(0, column + b * kScaleBlock + lane * kQuad, share.depth);
        raw[b][w] = Reader::fetch(line.values, place);
        if constexpr (Reader::kBlocks == Blocks::any) scales[w] = scale_at(line, place);
        if constexpr (Reader::kBlocks == Blocks::fine) {
          const char* address = address_of<1>(line.scales, 0, static_cast<u32>(place.column) >> line.column_shift);
          fine_scales[b][w] = place.count > 0 ? read<u8>(address) : 0;
        }
      }
      if constexpr (Reader::kBlocks == Blocks::coarse) {
        scales[w] = scale_at(line, place_at(0, column + lane % Count * kScaleBlock, share.depth));
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Quad weights_at(const ScaledView& line, int b, int w) const {
    const Quad values = Reader::decode(line.values, raw[b][w]);
    if constexpr (Reader::kBlocks == Blocks::coarse) return times(values, __shfl_sync(kWholeWarp, scales[w], b));
    if constexpr (Reader::kBlocks == Blocks::fine)
      return times(values, decode_scale(line.scales.type, fine_scales[b][w]));
    if constexpr (Reader::kBlocks == Blocks::any) return times(values, scales[w]);
    return values;
  }

  __device__ __forceinline__ void multiply(const Share& share, const float* x, Sums& sums) const {
#pragma unroll
    for (int b = 0; b < Count; ++b) {
      Quad weights[kRowsPerWarp];
#pragma unroll
      for (int w = 0; w < kRowsPerWarp; ++w) weights[w] = weights_at(share.lines[w], b, w);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row >= share.rows) break;
        const Quad quad = decode(Type::fp32, fetch_packed<4>(x + row * kChunk + b * kScaleBlock));
#pragma unroll
        for (int w = 0; w < kRowsPerWarp; ++w) {
#pragma unroll
          for (int i = 0; i < kQuad; ++i) sums[w][row] = fmaf(quad.at[i], weights[w].at[i], sums[w][row]);
        }
      }
    }
  }
};

template <class Reader, int Count>
__device__ __forceinline__ void accumulate(const SimtLinearParams& params, const Tile& tile, const Share& share,
                                           float* shared, Sums& sums) {
#pragma unroll 1
  for (u32 k = 0; k < share.depth; k += Count * kScaleBlock) {
    const Batch<Reader, Count> batch(share, k);
    if (k % kChunk == 0) stage_x(params, tile, share.rows, k, shared);
    batch.multiply(share, shared + k % kChunk + threadIdx.x % kWarp * kQuad, sums);
  }
}

__device__ __forceinline__ void run_tile(const SimtLinearParams& params, const Tile& tile) {
  extern __shared__ __align__(16) float shared[];
  const int warp = threadIdx.x / kWarp;
  Share share{static_cast<int>(smaller(tile.end_row - tile.row, kRows)), tile.depth};
#pragma unroll
  for (int w = 0; w < kRowsPerWarp; ++w) {
    share.lines[w] =
        row_of(tile.operand(params.weight), weight_row(params.epilogue, kWidth, tile.column, w * kWarps + warp));
  }

  Sums sums = {};
  const Type type = params.weight.values.type;
  if (!params.packed) {
    accumulate<AnyReader, 1>(params, tile, share, shared, sums);
  } else if (type == Type::fp32) {
    accumulate<PackedReader<Type::fp32>, kBlocks / 2>(params, tile, share, shared, sums);
  } else if (type == Type::fp16) {
    accumulate<PackedReader<Type::fp16>, kBlocks>(params, tile, share, shared, sums);
  } else if (type == Type::bf16) {
    accumulate<PackedReader<Type::bf16>, kBlocks>(params, tile, share, shared, sums);
  } else if ((1 << params.weight.column_shift) < kScaleBlock) {
    accumulate<MicroscaledReader, kBlocks / 2>(params, tile, share, shared, sums);
  } else {
    accumulate<PackedReader<Type::e4m3, Blocks::coarse>, kBlocks>(params, tile, share, shared, sums);
  }

  const float global_scale = tile.global_scale(params);
  __syncthreads();
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row >= share.rows) break;
#pragma unroll
    for (int w = 0; w < kRowsPerWarp; ++w) {
      const float sum = reduce_warp(sums[w][row], [](float first, float second) { return first + second; });
      if (threadIdx.x % kWarp == 0) shared[row * kWidth + w * kWarps + warp] = sum * global_scale;
    }
  }
  __syncthreads();
  constexpr int kQuadsPerRow = kWidth / kQuad;
  if (const int row = threadIdx.x / kQuadsPerRow; row < share.rows) {
    finish_in_tile(tile.epilogue(params), kWidth, tile.row + row, tile.column, threadIdx.x % kQuadsPerRow * kQuad,
                   shared + row * kWidth);
  }
}

extern "C" __global__ void __launch_bounds__(kSimtThreads, 2) warpfit_few_rows(const SimtLinearParams params) {
  // In one band, neighbouring thread blocks read the same rows of the weight, so all but one find them in L2.
  constexpr u32 kOneBand = ~0U;
  for_each_tile(params, kFewRowsTile, kOneBand, [&](const Tile& tile) { run_tile(params, tile); });
}

}  // namespace warpfit::kernels
