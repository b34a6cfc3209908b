#pragma once

#include "kernels/ptx/grid.cuh"

// Where a grouped product's tiles lie. Only the device knows, so a kernel is launched for the most that there can be.
namespace warpfit::kernels {

/// Rows of x and of the output that meet one matrix of the weight.
struct GroupRows {
  int group;
  int first;
  int count;

  [[nodiscard]] __device__ __forceinline__ int end() const { return first + count; }
};

/// Bounds are clamped to `rows`, which counts x's, or K's by `depth`. Offsets that fall back make groups overlap.
__device__ __forceinline__ GroupRows rows_of_span(const GroupParams& groups, int span, int rows) {
  // Both loads come before any branch, so that a caller can have many in flight.
  const bool by_segment = groups.kind == Grouping::segments;
  const int own = groups.bounds[(by_segment ? span * kSegmentRows : span) * groups.stride];
  const int last = groups.bounds[max(span - 1, 0) * groups.stride];
  const auto clamped = [&](int bound) { return min(max(bound, 0), rows); };
  if (groups.kind == Grouping::counts) return {span, 0, clamped(own)};
  if (by_segment) {
    const int first = span * kSegmentRows;
    return {own, first, own < 0 || own >= groups.count ? 0 : min(kSegmentRows, rows - first)};
  }
  const int first = span == 0 ? 0 : clamped(last);
  return {span, first, max(clamped(own) - first, 0)};
}

/// The rows of the `index`th tile of `height`, up to their group's end; none past the last tile. A whole warp asks.
__device__ __forceinline__ GroupRows rows_of_tile(const UnsortedGroups& unsorted, int groups, int height, u32 index) {
  const int lane = lane_index();
  const int* const words = unsorted.ids + (min(lane, unsorted.count - 1) * unsorted.stride);
  const int low = __ldcg(words);
  const int high = unsorted.wide ? __ldcg(words + 1) : 0;
  const int id = lane < unsorted.count && high == 0 && low >= 0 ? min(low, groups) : groups;
  const u32 earlier = (1U << lane) - 1;
  const int rank = __popc(__match_any_sync(kAllLanes, id) & earlier);
  const bool leads = id < groups && rank % height == 0;
  const u32 tile = __popc(__ballot_sync(kAllLanes, leads) & earlier);
  const int leader = __ffs(static_cast<int>(__ballot_sync(kAllLanes, leads && tile == index))) - 1;
  if (leader < 0) return {};
  const int group = __shfl_sync(kAllLanes, id, leader);
  const int first = __popc(__ballot_sync(kAllLanes, id < group)) + __shfl_sync(kAllLanes, rank, leader);
  return {group, first, __popc(__ballot_sync(kAllLanes, id <= group)) - first};
}

/// Numbers the tiles of `height` rows, group after group. A whole warp asks, for indices that never fall; it looks at
/// 32 groups at a time.
class GroupWalk {
 public:
  /// Each row of tiles counts `columns` times.
  __device__ __forceinline__ GroupWalk(const GroupParams& groups, int rows, int height, u32 columns)
      : groups_(groups), rows_(rows), height_(height), columns_(columns) {}

  struct Found {
    GroupRows rows;  ///< All the group's. There are none past the last tile.
    u32 index;       ///< Among the group's tiles.
  };

  /// It reads the bounds of `Ahead` times 32 groups at once, which costs registers and saves trips to memory.
  template <int Ahead = 1>
  __device__ __forceinline__ Found find(u32 index) {
    const int spans = groups_.kind == Grouping::segments ? ceil_div(rows_, kSegmentRows) : groups_.count;
    while (first_span_ < spans) {
      GroupRows read[Ahead];
#pragma unroll
      for (int i = 0; i < Ahead; ++i) {
        const int span = first_span_ + (i * kWarp) + lane_index();
        read[i] = rows_of_span(groups_, min(span, spans - 1), rows_);
        if (span >= spans) read[i].count = 0;
      }
#pragma unroll
      for (int i = 0; i < Ahead; ++i, first_span_ += kWarp) {
        const GroupRows own = read[i];
        u32 end = tiles_of(own);
#pragma unroll
        for (int distance = 1; distance < kWarp; distance *= 2) {
          const u32 earlier = __shfl_up_sync(kAllLanes, end, distance);
          if (lane_index() >= distance) end += earlier;
        }
        end += first_tile_;
        if (const int lane = __popc(__ballot_sync(kAllLanes, end <= index)); lane < kWarp) {
          const GroupRows rows{__shfl_sync(kAllLanes, own.group, lane), __shfl_sync(kAllLanes, own.first, lane),
                               __shfl_sync(kAllLanes, own.count, lane)};
          return {rows, index - (__shfl_sync(kAllLanes, end, lane) - tiles_of(rows))};
        }
        first_tile_ = __shfl_sync(kAllLanes, end, kWarp - 1);
      }
    }
    return {};
  }

 private:
  [[nodiscard]] __device__ __forceinline__ u32 tiles_of(GroupRows rows) const {
    return ceil_div(static_cast<u32>(rows.count), static_cast<u32>(height_)) * columns_;
  }

  const GroupParams& groups_;
  int rows_;
  int height_;
  u32 columns_;
  // Where the last search ended. Its bounds are read again, which spares a GEMM's registers.
  int first_span_ = 0;
  u32 first_tile_ = 0;
};

}  // namespace warpfit::kernels
