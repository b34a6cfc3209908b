#pragma once

#include "kernels/gemm/persistent/chunk.cuh"
#include "kernels/gemm/persistent/finisher.cuh"

namespace warpfit::kernels {

/// Rotary embedding of one consumer's tile, which holds whole heads. wgmma leaves both values of a pair in one thread.
///
/// The angles wait in a `Writer`'s registers. For each 64 rows there are the cosines and then the sines, each in the
/// order of the sums.
template <PersistentConfig C>
class Rotation {
 public:
  /// Starts the loads. They have no condition, which would make the warp wait to move them: rows that are not rotated
  /// read the last one.
  template <int Chunks>
  __device__ __forceinline__ static void load(u32 (&words)[Chunks][kPairsPerChunk], const PersistentParams& params,
                                              Origin origin) {
    const int last = params.epilogue.rows - 1;
    const int first = origin.column < params.rotated_columns ? origin.row + (lane_index() / 4) : last;
#pragma unroll
    for (int line = 0; line < 4 * C.group_rows / kMmaRows; ++line) {
      const int table = line / 2;
      const int lower = line % 2;
      const View& view = params.angles[table % 2];
      const int row = min(first + (table / 2 * kMmaRows) + (8 * lower), last);
      const auto* pairs = static_cast<const uint2*>(view.data) + (row * (view.row_stride >> 1)) + (lane_index() % 4);
#pragma unroll
      for (int group = 0; group < kGroupsApart; ++group) {
        const int word = (table * kHead / 4) + (4 * group) + (2 * lower);
        const uint2 pair = pairs[4 * group];
        words[word / kPairsPerChunk][word % kPairsPerChunk] = pair.x;
        words[word / kPairsPerChunk][(word % kPairsPerChunk) + 1] = pair.y;
      }
    }
  }

  /// Takes the angles of one 64 rows out of the registers in which they waited.
  template <int Chunks>
  __device__ __forceinline__ void take(const u32 (&words)[Chunks][kPairsPerChunk], int slab) {
#pragma unroll
    for (int i = 0; i < kHead / 2; ++i) {
      const int word = (slab * kHead / 2) + i;
      angles_[i] = __uint_as_float(words[word / kPairsPerChunk][word % kPairsPerChunk]);
    }
  }

  /// As `Finisher::finish`, and then rotated.
  __device__ __forceinline__ void finish(const Finisher<C>& finisher, const float (&sums)[C.width / 2], int group,
                                         Pair (&pairs)[2]) const {
    const bool is_first = group % (2 * kGroupsApart) < kGroupsApart;
    Pair others[2];
    finisher.finish(sums, group, pairs);
    finisher.finish(sums, group + (is_first ? kGroupsApart : -kGroupsApart), others);
    const auto turned = [&](float own, float other, int i) {
      const int word = (4 * (group % kGroupsApart)) + i;
      return (own * angles_[word]) + ((is_first ? -other : other) * angles_[(kHead / 4) + word]);
    };
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      pairs[lower] = {turned(pairs[lower].low, others[lower].low, 2 * lower),
                      turned(pairs[lower].high, others[lower].high, (2 * lower) + 1)};
    }
  }

 private:
  static constexpr int kHead = C.rotated_head;
  static constexpr int kGroupsApart = kHead / 16;

  float angles_[kHead / 2];
};

}  // namespace warpfit::kernels
