#pragma once

#include "kernels/attention/block_lists_params.hpp"
#include "kernels/ptx/grid.cuh"

// Between PyTorch's lists of blocks and our own forms. A warp has a line.
namespace warpfit::kernels {

struct BlockLine {
  i64 batch;
  i64 head;
  int line;

  __device__ __forceinline__ static i64 number() {
    return ((i64{blockIdx.x} * kBlockListThreads) + threadIdx.x) / kWarp;
  }
  __device__ __forceinline__ static BlockLine of_warp(int heads, i64 lines) {
    return {number() / lines / heads, number() / lines % heads, static_cast<int>(number() % lines)};
  }
  [[nodiscard]] __device__ __forceinline__ int& in(const Grid& grid, int place = 0) const {
    return static_cast<int*>(grid.data)[grid.offset(batch, head, line, place)];
  }
};

/// A line of a list has the chosen blocks in order, and then the others in order.
struct ListBlocks {
  __device__ __forceinline__ static void run(const ListBlocksParams& p) {
    BlockLine at = BlockLine::of_warp(p.size.heads, i64{p.size.rows} + p.size.columns);
    if (at.batch >= p.size.batch) return;
    const bool by_row = at.line < p.size.rows;
    if (!by_row) at.line -= p.size.rows;
    const BlockListPair& lists = by_row ? p.by_row : p.by_column;
    const bool of_full = blockIdx.y == 1;
    const TileBits* const words = p.map.words + (at.batch * p.map.sequence_stride) + (at.head * p.map.head_stride);
    write(at, of_full ? lists.full : lists.partial, by_row ? p.size.columns : p.size.rows, [&](int other) {
      const int row = by_row ? at.line : other;
      const int column = by_row ? other : at.line;
      const TileBits bits = words[(i64{row} * p.map.line_words) + (column / 32)];
      const u32 bit = 1U << (column % 32);
      const bool full = (bits.masked & bit) == 0 && row < p.whole_rows && lists.full.counts.data != nullptr;
      return (bits.visited & bit) != 0 && full == of_full;
    });
  }

 private:
  template <class Chosen>
  __device__ __forceinline__ static void write(BlockLine at, const BlockList& list, int length, const Chosen& chosen) {
    const int lane = lane_index();
    const auto chosen_from = [&](int first) {
      return __ballot_sync(kAllLanes, chosen(min(first + lane, length - 1)) && first + lane < length);
    };
    int count = 0;
    for (int first = 0; first < length; first += kWarp) count += __popc(chosen_from(first));
    if (lane == 0) at.in(list.counts) = count;
    for (int first = 0, done = 0; first < length; first += kWarp) {
      const u32 lanes = chosen_from(first);
      const int before = done + __popc(lanes & ((1U << lane) - 1));
      const int block = first + lane;
      if (block < length) at.in(list.indices, ((lanes >> lane) & 1) != 0 ? before : count + block - before) = block;
      done += __popc(lanes);
    }
  }
};

/// A block that is in both lists is full, and a number that is out of range means nothing.
struct TabulateBlocks {
  __device__ __forceinline__ static void run(const TabulateBlocksParams& p) {
    const BlockLine at = BlockLine::of_warp(p.size.heads, p.size.rows);
    if (at.batch >= p.size.batch) return;
    Coverage* const row = p.table + (BlockLine::number() * p.size.columns);
    for (int column = lane_index(); column < p.size.columns; column += kWarp) row[column] = Coverage::empty;
    const auto mark = [&](const BlockList& list, int places, Coverage coverage) {
      const int count = list.counts.data == nullptr ? 0 : min(at.in(list.counts), places);
      __syncwarp();
      for (int place = lane_index(); place < count; place += kWarp) {
        const int column = at.in(list.indices, place);
        if (column >= 0 && column < p.size.columns) row[column] = coverage;
      }
    };
    mark(p.lists.partial, p.places[0], Coverage::partial);
    mark(p.lists.full, p.places[1], Coverage::full);
  }
};

}  // namespace warpfit::kernels
