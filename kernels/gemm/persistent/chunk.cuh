#pragma once

#include "kernels/gemm/persistent/schedule.cuh"
#include "kernels/parts/elements.cuh"

namespace warpfit::kernels {

inline constexpr int kPairsPerChunk = 2 * kChunkColumns / 8;

/// A thread's pairs of neighbouring elements in one chunk of a matrix, where wgmma leaves them: pair i is in group
/// i / 2 of 8 columns, and in the lower row if i is odd. `Paired` promises that a pair is one aligned access.
template <Type T, bool Paired>
class ChunkAccess {
 public:
  __device__ __forceinline__ ChunkAccess(const View& view, const EpilogueParams& bounds, Origin corner)
      : view_{view.data, view.row_stride, Paired ? 1 : view.column_stride},
        rows_left_(bounds.rows - corner.row - (lane_index() / 4)),
        columns_left_(bounds.columns - corner.column - (2 * (lane_index() % 4))) {
    view_.data = address_of<T>(view_, corner.row + (lane_index() / 4), corner.column + (2 * (lane_index() % 4)));
  }

  /// Two 16-bit values as they are stored.
  [[nodiscard]] __device__ __forceinline__ u32 load_word(int pair) const {
    return inside(pair, 0) ? *reinterpret_cast<const u32*>(address(pair, 0)) : 0;
  }

  [[nodiscard]] __device__ __forceinline__ Pair load(int pair) const {
    if constexpr (Paired && T == Type::fp32) {
      const float2 two = inside(pair, 0) ? *reinterpret_cast<const float2*>(address(pair, 0)) : float2{};
      return {two.x, two.y};
    } else if constexpr (Paired) {
      return widen_pair<T>(load_word(pair));
    } else {
      return {to_float<T>(inside(pair, 0) ? load_bits<T>(address(pair, 0)) : 0),
              to_float<T>(inside(pair, 1) ? load_bits<T>(address(pair, 1)) : 0)};
    }
  }

  __device__ __forceinline__ void store(int pair, Pair values) const {
    if constexpr (Paired && T == Type::fp32) {
      if (inside(pair, 0)) *reinterpret_cast<float2*>(address(pair, 0)) = {values.low, values.high};
    } else {
      store_if<T>(inside(pair, 0), address(pair, 0), values.low);
      store_if<T>(inside(pair, 1), address(pair, 1), values.high);
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool inside(int pair, int element) const {
    return 8 * (pair % 2) < rows_left_ && (8 * (pair / 2)) + element < columns_left_;
  }

  [[nodiscard]] __device__ __forceinline__ u8* address(int pair, int element) const {
    return address_of<T>(view_, 8 * (pair % 2), (8 * (pair / 2)) + element);
  }

  View view_;
  int rows_left_;
  int columns_left_;
};

}  // namespace warpfit::kernels
