#pragma once

#include "kernels/gemm/persistent/finisher.cuh"
#include "kernels/gemm/persistent/rotation.cuh"
#include "kernels/gemm/persistent/staging.cuh"

namespace warpfit::kernels {

/// Adds the residual to one warp's outputs and writes them, a chunk at a time.
///
/// With `deferred_store`, a finished tile waits in registers. While the next tile is multiplied, each chunk leaves, and
/// later its registers take the new tile's residual or angles. Neither then costs the tensor cores any time.
template <PersistentConfig C>
class Writer {
 public:
  __device__ __forceinline__ Writer(const PersistentParams& params, int warp)
      : params_(params), bounds_(params.epilogue), staging_(params, warp) {}

  /// `origin` is the warp's.
  __device__ __forceinline__ void begin_tile(Origin origin) {
    origin_ = origin;
    block_ = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if constexpr (kE.has_residual && !kHoldsResidual) prefetch_residual(chunk);
      if constexpr (kHoldsResidual && !C.deferred_store) hold_residual(chunk);
    }
    if constexpr (kRotates && !C.deferred_store) Rotation<C>::load(held_, params_, origin_);
  }

  /// Called for each block of K while the tensor cores are busy with it. Unless groups divide K, there are at least as
  /// many blocks as chunks.
  __device__ __forceinline__ void use_spare_time() {
    if (block_ < kChunks) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if (chunk == block_) exchange(chunk);
      }
    }
    if constexpr (kHoldsResidual) fetch_residual(params_.k_blocks - block_);
    ++block_;
  }

  __device__ __forceinline__ void end_tile(const Finisher<C>& finisher, const Sums<C>& sums) {
    if constexpr (C.by_depth) {
#pragma unroll
      for (int chunk = 1; chunk < kChunks; ++chunk) {
        if (chunk >= block_) write_held(chunk);
      }
    }
    if constexpr (C.column_bytes() > 0) finisher.stage();
    if constexpr (kRotates) {
      finish_rotated(finisher, sums);
    } else {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) finish(finisher, sums, chunk);
    }
    held_origin_ = origin_;
    holds_tile_ = C.deferred_store;
  }

  __device__ __forceinline__ void close() {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) write_held(chunk);
    staging_.close();
  }

 private:
  static constexpr EpilogueConfig kE = C.epilogue;
  static constexpr int kOutWidth = C.out_width();
  static constexpr int kChunksAcross = ceil_div(kOutWidth, kChunkColumns);
  static constexpr int kChunks = C.chunks();
  static constexpr bool kStaged = C.stages_output();
  static constexpr bool kHoldsResidual = C.holds_residual;
  static constexpr bool kRotates = C.rotated_head > 0;
  static constexpr int kAngleChunks = ceil_div(C.angle_words(), kPairsPerChunk);
  static constexpr int kHeldChunks = kAngleChunks > kChunks ? kAngleChunks : kChunks;
  using Residual = ChunkAccess<kE.residual, C.paired_residual>;

  __device__ __forceinline__ static int first_column(int chunk) { return (chunk % kChunksAcross) * kChunkColumns; }
  __device__ __forceinline__ static int columns(int chunk) {
    return min(kChunkColumns, kOutWidth - first_column(chunk));
  }
  __device__ __forceinline__ static Origin corner(Origin origin, int chunk) {
    return {origin.row + ((chunk / kChunksAcross) * kMmaRows), origin.column + first_column(chunk), origin.group,
            origin.end};
  }

  __device__ __forceinline__ void write_held(int chunk) {
    if (C.deferred_store && holds_tile_) staging_.write(held_[chunk], corner(held_origin_, chunk), columns(chunk));
  }

  __device__ __forceinline__ void exchange(int chunk) {
    write_held(chunk);
    // After the last chunk has left, because each one's fence would wait for the loads.
    if constexpr (kRotates) {
      if (chunk == kChunks - 1) Rotation<C>::load(held_, params_, origin_);
    }
  }

  /// All SMs reach a tile together, so its residual goes to L2 in parts, and to registers only in the last blocks.
  __device__ __forceinline__ void fetch_residual(int blocks_left) {
    if (blocks_left > 3 * kChunks) return;
    if (blocks_left > kChunks) {
      if (const int step = (3 * kChunks) - blocks_left; step % 2 == 0) prefetch_residual(step / 2);
      return;
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (chunk == kChunks - blocks_left) hold_residual(chunk);
    }
  }

  __device__ __forceinline__ void hold_residual(int chunk) {
    const Residual residual(bounds_.residual, bounds_, corner(origin_, chunk));
#pragma unroll
    for (int i = 0; i < kPairsPerChunk; ++i) {
      if (4 * i < columns(chunk)) held_[chunk][i] = residual.load_word(i);
    }
  }

  __device__ __forceinline__ void finish_rotated(const Finisher<C>& finisher, const Sums<C>& sums) {
    Rotation<C> rotations[kChunks / kChunksAcross];
#pragma unroll
    for (int slab = 0; slab < kChunks / kChunksAcross; ++slab) rotations[slab].take(held_, slab);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (corner(origin_, chunk).column < params_.rotated_columns) {
        finish(finisher, sums, chunk, rotations[chunk / kChunksAcross]);
      } else {
        finish(finisher, sums, chunk);
      }
    }
  }

  /// Takes one rotation or none.
  template <class... Rotations>
  __device__ __forceinline__ void finish(const Finisher<C>& finisher, const Sums<C>& sums, int chunk,
                                         const Rotations&... rotation) {
    // All of a chunk's loads start before its first store, which they could not pass: the residual may be the output.
    Pair added[kPairsPerChunk];
    if constexpr (kE.has_residual) {
      const Residual residual(bounds_.residual, bounds_, corner(origin_, chunk));
#pragma unroll
      for (int i = 0; i < kPairsPerChunk; ++i) {
        if (4 * i >= columns(chunk)) break;
        added[i] = kHoldsResidual ? widen_pair<kE.residual>(held_[chunk][i]) : residual.load(i);
      }
    }
    const EpilogueParams own = epilogue_of<kE>(bounds_, origin_.group, origin_.end);
    const ChunkAccess<kE.out, C.store == Store::pairs> out(own.out, own, corner(origin_, chunk));
#pragma unroll
    for (int group = 0; group < kChunkColumns / 8; ++group) {
      if (8 * group >= columns(chunk)) break;
      // Without this the compiler reads every column's values first, and runs out of registers.
      if (C.column_bytes() > 0 && group % 4 == 0) __syncwarp();
      Pair pairs[2];
      const int tile_group = (first_column(chunk) / 8) + group;
      if constexpr (sizeof...(rotation) == 0) finisher.finish(sums[chunk / kChunksAcross], tile_group, pairs);
      (rotation.finish(finisher, sums[chunk / kChunksAcross], tile_group, pairs), ...);
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        const int i = (2 * group) + lower;
        Pair pair = pairs[lower];
        if constexpr (kE.has_residual) pair = {pair.low + added[i].low, pair.high + added[i].high};
        if constexpr (kStaged) {
          held_[chunk][i] = narrow_pair<kE.out>(pair.low, pair.high);
        } else {
          out.store(i, pair);
        }
      }
    }
    if constexpr (kStaged && !C.deferred_store) staging_.write(held_[chunk], corner(origin_, chunk), columns(chunk));
  }

  __device__ __forceinline__ void prefetch_residual(int chunk) const {
    constexpr int kLinesPerRow = kChunkColumns * kBytes<kE.residual> / 128;
    const Origin first = corner(origin_, chunk);
    const int column = first.column + ((lane_index() % kLinesPerRow) * kChunkColumns / 2);
    prefetch_line(address_of<kE.residual>(bounds_.residual, min(first.row + (lane_index() / 2), bounds_.rows - 1),
                                          min(column, bounds_.columns - 1)));
  }

  const PersistentParams& params_;
  const EpilogueParams& bounds_;
  ChunkStaging<C> staging_;
  Origin origin_{};
  Origin held_origin_{};
  bool holds_tile_ = false;
  int block_ = 0;
  u32 held_[kHeldChunks][kPairsPerChunk]{};
};

}  // namespace warpfit::kernels
