// The simt family's kernel for few rows, where the time goes into reading the weight. Each warp streams two of its rows
// through registers against up to eight rows of x, which the thread block keeps in shared memory as fp32.
#include "kernels/built_in/linear.hpp"
#include "kernels/built_in/readers.cuh"
#include "kernels/built_in/threads.cuh"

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

__device__ __forceinline__ void stage_x(const SimtLinearParams& params, i64 first_row, int rows, i64 chunk,
                                        float* shared) {
  __syncthreads();
#pragma unroll 1
  for (int row = 0; row < rows; ++row) {
    const Quad quad = load(params.x, place_at(first_row + row, chunk + threadIdx.x * kQuad, params.depth));
    write(shared + row * kChunk + threadIdx.x * kQuad, make_float4(quad.at[0], quad.at[1], quad.at[2], quad.at[3]));
  }
  __syncthreads();
}

/// `Count` blocks of the warp's rows of the weight, on their way from global memory.
template <class Reader, int Count>
struct Batch {
  RawQuad raw[Count][kRowsPerWarp];
  float scales[kRowsPerWarp];  ///< Lane b holds those of block b.

  __device__ __forceinline__ Batch(const SimtLinearParams& params, const i64 (&rows)[kRowsPerWarp], u32 column) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int w = 0; w < kRowsPerWarp; ++w) {
#pragma unroll
      for (int b = 0; b < Count; ++b) {
        const Place place = place_at(rows[w], column + b * kScaleBlock + lane * kQuad, params.depth);
        raw[b][w] = Reader::fetch(row_of(params.weight.values, rows[w]), place);
      }
      if constexpr (Reader::kScaled) {
        scales[w] = scale_at(params.weight, place_at(rows[w], column + lane % Count * kScaleBlock, params.depth));
      }
    }
  }

  __device__ __forceinline__ void multiply(const TypedView& view, const float* x, int rows, Sums& sums) const {
#pragma unroll
    for (int b = 0; b < Count; ++b) {
      Quad weights[kRowsPerWarp];
#pragma unroll
      for (int w = 0; w < kRowsPerWarp; ++w) {
        weights[w] = Reader::decode(view, raw[b][w]);
        if constexpr (Reader::kScaled) weights[w] = times(weights[w], __shfl_sync(kWholeWarp, scales[w], b));
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row >= rows) break;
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

/// What a thread block multiplies, and the rows of the weight that are this warp's.
struct Share {
  i64 first_row;
  int rows;
  i64 weight_rows[kRowsPerWarp];
};

template <class Reader, int Count>
__device__ __forceinline__ void accumulate(const SimtLinearParams& params, const Share& share, float* shared,
                                           Sums& sums) {
#pragma unroll 1
  for (u32 k = 0; k < params.depth; k += Count * kScaleBlock) {
    const Batch<Reader, Count> batch(params, share.weight_rows, k);
    if (k % kChunk == 0) stage_x(params, share.first_row, share.rows, k, shared);
    batch.multiply(params.weight.values, shared + k % kChunk + threadIdx.x % kWarp * kQuad, share.rows, sums);
  }
}

extern "C" __global__ void __launch_bounds__(kSimtThreads, 2) warpfit_few_rows(const SimtLinearParams params) {
  extern __shared__ __align__(16) float shared[];
  const Epilogue& epilogue = params.epilogue;
  const int warp = threadIdx.x / kWarp;
  // Neighbouring thread blocks read the same rows of the weight, so all but one find them in L2.
  const u32 column = blockIdx.x / params.tiles_down * tile_columns(epilogue, kWidth);
  Share share{blockIdx.x % params.tiles_down * kRows};
  share.rows = static_cast<int>(smaller(kRows, epilogue.rows - share.first_row));
#pragma unroll
  for (int w = 0; w < kRowsPerWarp; ++w) share.weight_rows[w] = weight_row(epilogue, kWidth, column, w * kWarps + warp);

  Sums sums = {};
  const Type type = params.weight.values.type;
  if (!params.packed) {
    accumulate<AnyReader, 1>(params, share, shared, sums);
  } else if (type == Type::fp32) {
    accumulate<PackedReader<Type::fp32>, kBlocks / 2>(params, share, shared, sums);
  } else if (type == Type::fp16) {
    accumulate<PackedReader<Type::fp16>, kBlocks>(params, share, shared, sums);
  } else if (type == Type::bf16) {
    accumulate<PackedReader<Type::bf16>, kBlocks>(params, share, shared, sums);
  } else {
    accumulate<PackedReader<Type::e4m3>, kBlocks>(params, share, shared, sums);
  }

  __syncthreads();
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row >= share.rows) break;
#pragma unroll
    for (int w = 0; w < kRowsPerWarp; ++w) {
      const float sum = reduce_warp(sums[w][row], [](float first, float second) { return first + second; });
      if (threadIdx.x % kWarp == 0) shared[row * kWidth + w * kWarps + warp] = sum;
    }
  }
  __syncthreads();
  constexpr int kQuadsPerRow = kWidth / kQuad;
  if (const int row = threadIdx.x / kQuadsPerRow; row < share.rows) {
    finish_in_tile(epilogue, kWidth, share.first_row + row, column, threadIdx.x % kQuadsPerRow * kQuad,
                   shared + row * kWidth);
  }
}

}  // namespace warpfit::kernels
