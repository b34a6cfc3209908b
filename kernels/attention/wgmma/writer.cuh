#pragma once

#include "kernels/attention/params.hpp"
#include "kernels/ptx/convert.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// Rows of a result, of which `rows` and `columns` exist.
template <Type T>
struct ResultRows {
  u8* first;
  i64 pitch;
  int rows;
  int columns;

  __device__ __forceinline__ static ResultRows of(const Grid& grid, int batch, int head, int row, int rows, int column,
                                                  int columns) {
    return {static_cast<u8*>(grid.data) + ((grid.offset(batch, head, row) + column) * kBytes<T>),
            grid.strides[2] * kBytes<T>, grid.data == nullptr ? 0 : rows, columns};
  }

  /// A warp's 16 rows of sums, each line times its factor. It needs no shared memory, which is better spent on stages.
  template <int Count>
  __device__ __forceinline__ void write(const float (&sums)[Count], const float (&factors)[2]) const {
    const int lane = lane_index();
    if constexpr (T == Type::fp32) {
#pragma unroll
      for (int i = 0; i < Count; i += 2) {
        const int h = i / 2 % 2;
        const int row = (lane / 4) + (8 * h);
        const int column = (i / 4 * 8) + (lane % 4 * 2);
        const u32 words[2] = {__float_as_uint(sums[i] * factors[h]), __float_as_uint(sums[i + 1] * factors[h])};
        store_words_if(row < rows && column < columns, first + (row * pitch) + (column * 4), words);
      }
    } else {
      // Four lanes trade words until each has 16 bytes of one row.
      const int row = (lane / 4) + (8 * (lane % 2));
      const int column = lane % 4 / 2 * 8;
      u8* const address = first + (row * pitch) + (column * 2);
      const int room = row < rows ? columns - column : 0;
#pragma unroll
      for (int i = 0; i < Count; i += 8) {
        u32 words[4];
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          words[w] = narrow_pair<T>(sums[i + (2 * w)] * factors[w % 2], sums[i + (2 * w) + 1] * factors[w % 2]);
        }
        trade(words[0], words[1], 1);
        trade(words[2], words[3], 1);
        trade(words[0], words[2], 2);
        trade(words[1], words[3], 2);
        store_words_if(2 * i < room, address + (4 * i), words);
      }
    }
  }

  /// By one warp.
  __device__ __forceinline__ void clear() const {
    const u32 zeros[4] = {};
#pragma unroll 1
    for (int row = lane_index() / 8; row < rows; row += 4) {
#pragma unroll 1
      for (int byte = lane_index() % 8 * kVectorBytes; byte < columns * kBytes<T>; byte += 8 * kVectorBytes) {
        store_words_if(true, first + (row * pitch) + byte, zeros);
      }
    }
  }

 private:
  __device__ __forceinline__ static void trade(u32& low, u32& high, int lanes) {
    const bool upper = (lane_index() & lanes) != 0;
    const u32 received = __shfl_xor_sync(kAllLanes, upper ? low : high, lanes);
    low = upper ? received : low;
    high = upper ? high : received;
  }
};

}  // namespace warpfit::kernels
