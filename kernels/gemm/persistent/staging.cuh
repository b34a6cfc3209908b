#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/persistent/chunk.cuh"
#include "kernels/ptx/copy.cuh"

namespace warpfit::kernels {

/// Takes one warp's 16-bit chunks through shared memory to global memory. Each warp has buffers of its own, so none
/// waits for another.
template <PersistentConfig C>
class ChunkStaging {
 public:
  __device__ __forceinline__ ChunkStaging(const PersistentParams& params, int warp)
      : params_(params), buffers_(shared_base() + kBuffersOffset + (warp * C.chunk_buffers * kChunkBytes)) {
    if (kBoxes && threadIdx.x == 0) {
      prefetch_map(params.out);
      if constexpr (C.out_width() % kChunkColumns != 0) prefetch_map(params.out_tail);
    }
  }

  __device__ __forceinline__ void write(const u32 (&pairs)[kPairsPerChunk], Origin corner, int columns) {
    // A box would run on into the next group's rows.
    const bool boxed = kBoxes && (!kGrouped || corner.row + kChunkRows <= corner.end);
    // A narrow box cannot use the 128-byte swizzle.
    const bool packed = boxed && columns < kChunkColumns;
    const u32 buffer = buffers_ + (next_buffer_ * kChunkBytes);
    if (boxed || !kBoxes) next_buffer_ = next_buffer_ + 1 == C.chunk_buffers ? 0 : next_buffer_ + 1;

    if constexpr (kBoxes) wait_for_stored_boxes<C.chunk_buffers - 1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kChunkColumns / 16; ++i) {
      if (16 * i >= columns) break;
      const int row = lane_index() % 16;
      const int byte = (32 * i) + (lane_index() & 16);
      store_matrices(buffer + (packed ? (row * columns * 2) + byte : swizzled(row, byte)),
                     {pairs[4 * i], pairs[(4 * i) + 1], pairs[(4 * i) + 2], pairs[(4 * i) + 3]});
    }
    if constexpr (kBoxes) fence_async_proxy();
    __syncwarp();
    const TensorMap& map = packed ? params_.out_tail : params_.out;
    if (!boxed) {
      copy_rows(buffer, corner, columns);
    } else if constexpr (kGrouped) {
      const int place[4] = {corner.column, corner.row, 0, corner.group};
      if (elect_one()) store_box(map, place, buffer);
    } else {
      if (elect_one()) store_box(map, Corner{corner.column, corner.row}, buffer);
    }
  }

  /// Shared memory must outlive the copies that read it.
  __device__ __forceinline__ static void close() {
    if constexpr (kBoxes) wait_for_stored_boxes<0>();
  }

 private:
  static constexpr bool kBoxes = C.store == Store::boxes;
  static constexpr bool kGrouped = C.epilogue.grouped;
  static constexpr int kBuffersOffset = C.chunks_offset();

  /// Each instruction writes 32 neighbouring values, so the memory system sees mostly whole sectors wherever a row
  /// starts.
  __device__ __forceinline__ void copy_rows(u32 buffer, Origin corner, int columns) const {
    constexpr int kRowsAtOnce = 4;
    const EpilogueParams p = epilogue_of<C.epilogue>(params_.epilogue, corner.group, corner.end);
    const int rows_inside = min(kChunkRows, p.rows - corner.row);
    const int columns_inside = min(columns, p.columns - corner.column);
    u16* line = static_cast<u16*>(p.out.data) + (corner.row * p.out.row_stride) + corner.column + lane_index();
#pragma unroll 1
    for (int first = 0; first < rows_inside; first += kRowsAtOnce) {
      u16 values[kRowsAtOnce][2];
#pragma unroll
      for (int row = 0; row < kRowsAtOnce; ++row) {
        const u32 left = swizzled(first + row, 2 * lane_index());
        values[row][0] = load_shared_u16(buffer + left);
        values[row][1] = load_shared_u16(buffer + (left ^ 64));
      }
#pragma unroll
      for (int row = 0; row < kRowsAtOnce; ++row, line += p.out.row_stride) {
        const bool inside = first + row < rows_inside;
        if (inside && lane_index() < columns_inside) line[0] = values[row][0];
        if (inside && lane_index() + kWarp < columns_inside) line[kWarp] = values[row][1];
      }
    }
  }

  const PersistentParams& params_;
  u32 buffers_;
  int next_buffer_ = 0;
};

}  // namespace warpfit::kernels
