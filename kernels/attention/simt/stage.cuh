#pragma once

#include "kernels/attention/passes/octet.cuh"
#include "kernels/attention/simt/params.hpp"
#include "kernels/ptx/global.cuh"

// Operands pass through shared memory a slice at a time, so any head
// size fits. The first half of shared memory is the stage, which holds two slices, and the second is the board, which
// holds a number for each pair of the tile. A warp reads and writes only its own rows of a board.
namespace warpfit::kernels::simt {

inline constexpr int kSliceColumns = 32;
inline constexpr int kSliceQuads = kSliceColumns / kQuad;
inline constexpr int kSlice = kEdge * kSliceColumns;
inline constexpr int kStage = 0;
inline constexpr int kBoard = 2 * kSlice;

extern __shared__ __align__(16) float shared[];

__device__ __forceinline__ Quad read_quad(int index) { return decode(Type::fp32, fetch_packed<4>(shared + index)); }

__device__ __forceinline__ void write_quad(int index, const Quad& quad) {
  write(shared + index, float4{quad.at[0], quad.at[1], quad.at[2], quad.at[3]});
}

/// Swizzled, so that one quad of eight neighbouring rows lies in every bank.
__device__ __forceinline__ int in_slice(int row, int quad) {
  return (row * kSliceColumns) + ((quad ^ (row & (kSliceQuads - 1))) * kQuad);
}

/// The row of a slice whose address this lane knows.
__device__ __forceinline__ int known_row() {
  return static_cast<int>((threadIdx.x / kWarp * (kWarp / 2)) + (threadIdx.x % (kWarp / 2)));
}

/// An operand's `known_row`. If it is null, and from column `width` on, it reads as zeros.
struct Row {
  TypedView view;
  int width;

  __device__ __forceinline__ static Row of(const Grid& grid, int width, bool exists, i64 offset) {
    Row row{row_at(grid, offset), width};
    if (!exists) row.view.data = nullptr;
    return row;
  }
};

/// One thread's share of moving a slice to the stage: a quad of each of four rows.
class SliceMover {
 public:
  __device__ __forceinline__ SliceMover(const Row& row, int first_column)
      : view_(row.view), place_(place_at(0, first_column + (threadIdx.x % kSliceQuads * kQuad), row.width)) {}

  template <int Size>
  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const u8* row = row_start(i);
      u32 words[Size]{};
      load_words_if(words, row != nullptr && place_.count > 0, row + (place_.column * Size));
      for (int word = 0; word < Size; ++word) raw_[i].word[word] = words[word];
    }
  }

  __device__ __forceinline__ void deliver(Type type, int slice) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) write_quad(slice + target(i), decode(type, raw_[i]));
  }

  /// In place of those two, for any type, strides and alignment.
  __device__ __forceinline__ void copy(int slice) const {
#pragma unroll 1
    for (int i = 0; i < kRows; ++i) {
      const TypedView row{row_start(i), 0, view_.column_stride, view_.type};
      write_quad(slice + target(i), row.data == nullptr ? Quad{} : load(row, place_));
    }
  }

 private:
  static constexpr int kRows = kEdge * kSliceQuads / kThreads;

  __device__ __forceinline__ static int in_warp(int i) {
    return (i * (kWarp / kSliceQuads)) + static_cast<int>(threadIdx.x % kWarp / kSliceQuads);
  }
  __device__ __forceinline__ static int target(int i) {
    return in_slice(static_cast<int>(threadIdx.x / kWarp * (kWarp / 2)) + in_warp(i), threadIdx.x % kSliceQuads);
  }
  [[nodiscard]] __device__ __forceinline__ u8* row_start(int i) const {
    return reinterpret_cast<u8*>(__shfl_sync(kAllLanes, reinterpret_cast<u64>(view_.data), in_warp(i)));
  }

  TypedView view_;
  Place place_;
  RawQuad raw_[kRows]{};
};

template <Type T>
__device__ __forceinline__ void move_packed(SliceMover one, SliceMover other) {
  one.fetch<kBytes<T>>();
  other.fetch<kBytes<T>>();
  __syncthreads();
  one.deliver(T, kStage);
  other.deliver(T, kStage + kSlice);
}

/// For the whole block. It waits until the stage is free, and until it is filled.
inline __device__ __noinline__ void fill_stage(Row first, int first_column, Row second, int second_column,
                                               bool packed) {
  const SliceMover one(first, first_column);
  const SliceMover other(second, second_column);
  if (!packed) {
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < 2; ++i) {
      Row row = first;
      if (i == 1) row = second;
      SliceMover(row, i == 0 ? first_column : second_column).copy(kStage + (i * kSlice));
    }
  } else if (first.view.type == Type::fp32) {
    move_packed<Type::fp32>(one, other);
  } else if (first.view.type == Type::bf16) {
    move_packed<Type::bf16>(one, other);
  } else {
    move_packed<Type::fp16>(one, other);
  }
  __syncthreads();
}

}  // namespace warpfit::kernels::simt
