#pragma once

#include "kernels/gemm/persistent/chunk.cuh"
#include "kernels/gemm/persistent/finisher.cuh"

namespace warpfit::kernels {

/// Rotary embedding of one consumer's tile, which holds whole heads. wgmma leaves both values of a pair in one thread.
///
/// The angles wait in a `Writer`'s registers. They are counted in pairs as a chunk's are: for each 64 rows, the
/// cosines and then the sines.
template <PersistentConfig C>
class Rotation {
 public:
  /// Starts the loads of those angles that wait in the registers of this chunk.
  __device__ __forceinline__ static void load(u32 (&words)[kPairsPerChunk], int chunk, const PersistentParams& params,
                                              Origin origin) {
    EpilogueParams bounds{};
    bounds.rows = origin.column < params.rotated_columns ? params.epilogue.rows : 0;
    bounds.columns = kHead;
#pragma unroll
    for (int word = 0; word < kPairsPerChunk; word += 2) {
      const int index = ((chunk * kPairsPerChunk) + word) / 2;
      if (2 * index >= C.angle_words()) break;
      const int table = index / kPairsPerTable;
      const ChunkAccess<Type::fp32, true> angles(params.angles[table % 2], bounds,
                                                 {origin.row + (table / 2 * kMmaRows), 0});
      const Pair pair = angles.load(index % kPairsPerTable);
      words[word] = __float_as_uint(pair.low);
      words[word + 1] = __float_as_uint(pair.high);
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
  static constexpr int kPairsPerTable = kHead / 8;

  float angles_[kHead / 2];
};

}  // namespace warpfit::kernels
