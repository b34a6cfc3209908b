#pragma once

#include "kernels/parts/tile_shape.hpp"
#include "kernels/parts/warp_mma.cuh"
#include "kernels/ptx/convert.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/shared.cuh"

// A warp's matrix of FP32 sums, and its ways out of the registers.
namespace warpfit::kernels {

/// Of each 16 rows a lane holds two, its lines, and of each 8 columns a pair. Four lanes share a line.
template <Features F>
struct SumLayout {
  /// Lanes that share a line differ in these bits, which are bits 0 and 1 of their `place`.
  static constexpr int kLowLaneBit = F.load_matrix ? 1 : 2;
  static constexpr int kHighLaneBit = F.load_matrix ? 2 : 8;

  /// Lines 2a and 2a + 1 lie in atom a.
  __device__ __forceinline__ static int row(int line) {
    return (16 * (line / 2)) + WarpMma<F, Type::fp16>::left_row(2 * (line % 2));
  }
  /// The lane's columns are this one and the next, and every eighth from them.
  __device__ __forceinline__ static int first_column() { return WarpMma<F, Type::fp16>::right_row(0); }
  __device__ __forceinline__ static int place() { return first_column() / 2; }
};

/// Transposes the 2 x 2 words of two lanes that differ in `LaneBit`.
template <int LaneBit>
__device__ __forceinline__ void trade(u32& first, u32& second) {
  const bool upper = (lane_index() & LaneBit) != 0;
  const u32 received = __shfl_xor_sync(kAllLanes, upper ? first : second, LaneBit);
  first = upper ? received : first;
  second = upper ? second : received;
}

template <Features F, int Rows, int Columns>
struct SumTile : SumLayout<F> {
  static constexpr int kAtoms = Rows / 16;
  static constexpr int kLines = Rows / 8;
  static constexpr int kPairs = Columns / 8;
  static_assert(Rows % 16 == 0 && Columns % 16 == 0);

  /// Each atom is laid out as wgmma's sums are.
  float atoms[kAtoms][Columns / 2]{};

  /// Column `first_column() + 8 * pair + i`.
  __device__ __forceinline__ float& at(int line, int pair, int i) {
    return atoms[line / 2][(4 * pair) + (2 * (line % 2)) + i];
  }
  [[nodiscard]] __device__ __forceinline__ float at(int line, int pair, int i) const {
    return atoms[line / 2][(4 * pair) + (2 * (line % 2)) + i];
  }
  template <Type T>
  [[nodiscard]] __device__ __forceinline__ u32 rounded(int line, int pair, float factor = 1.0F) const {
    return narrow_pair<T, F.bf16_tensor_cores>(at(line, pair, 0) * factor, at(line, pair, 1) * factor);
  }

  /// Rounds to a 16-bit tile, at a row and a column that are multiples of 16.
  template <TileShape T>
  __device__ __forceinline__ void store(u32 tile, int first_row, int first_column) const {
#pragma unroll
    for (int i = 0; i < kLines * kPairs; ++i) {
      const int byte = 2 * (first_column + (8 * (i % kPairs)) + this->first_column());
      store_shared(tile + T.offset(first_row + this->row(i / kPairs), byte), rounded<T.type>(i / kPairs, i % kPairs));
    }
  }

  /// Writes the first `columns` of a line, times `factor`, to an aligned row of global memory that ends on a whole
  /// vector. The whole warp calls it; a lane passes 0 columns for a line that does not exist.
  template <Type T>
  __device__ __forceinline__ void write(int line, u8* row, int columns, float factor = 1.0F) const {
    if constexpr (T == Type::fp32) {
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const int column = this->first_column() + (8 * pair);
        const u32 words[2]{__float_as_uint(at(line, pair, 0) * factor), __float_as_uint(at(line, pair, 1) * factor)};
        store_words_if(column < columns, row + (4 * column), words);
      }
    } else {
      // The four lanes trade pairs until each holds a whole vector.
#pragma unroll
      for (int pair = 0; pair < kPairs; pair += 4) {
        u32 words[4]{};
#pragma unroll
        for (int i = 0; i < 4 && pair + i < kPairs; ++i) words[i] = rounded<T>(line, pair + i, factor);
        trade<SumLayout<F>::kLowLaneBit>(words[0], words[1]);
        trade<SumLayout<F>::kLowLaneBit>(words[2], words[3]);
        trade<SumLayout<F>::kHighLaneBit>(words[0], words[2]);
        trade<SumLayout<F>::kHighLaneBit>(words[1], words[3]);
        const int column = 8 * (pair + this->place());
        store_words_if(column < min(columns, Columns), row + (2 * column), words);
      }
    }
  }
};

}  // namespace warpfit::kernels
