#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/attention/call.hpp"
#include "ops/attention/cpu/tile.hpp"

namespace warpfit::ops::cpu {

inline constexpr std::int64_t kTileQueries = 128;
inline constexpr std::int64_t kTileKeys = 128;

struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
  [[nodiscard]] std::int64_t end() const { return first + count; }
};

/// Calls `visit` with each piece of the range, cutting it at multiples of `step`.
template <class Visit>
void for_each_piece(Range range, std::int64_t step, const Visit& visit) {
  for (std::int64_t first = range.first; first < range.end();) {
    const std::int64_t end = std::min((first / step + 1) * step, range.end());
    visit(Range{first, end - first});
    first = end;
  }
}

/// Where one sequence lies in the call's tensors. It stays within them, whatever the offsets, lengths and pages say.
/// Its methods count queries and keys from the sequence's start.
class Sequence {
 public:
  Sequence(const AttentionCall& call, std::int64_t index);

  [[nodiscard]] std::int64_t index() const { return index_; }
  /// Rows of q, and of k unless it is paged.
  [[nodiscard]] Range queries() const { return queries_; }
  [[nodiscard]] Range keys() const { return keys_; }

  /// Where a query stands among the keys.
  [[nodiscard]] std::int64_t place_of(std::int64_t query) const {
    return call_.alignment == Alignment::top_left ? query : query + keys_.count - queries_.count;
  }
  /// The keys that `causal` and the window leave to any of these queries.
  [[nodiscard]] Range band_of(Range queries) const;

  /// From a grid that is shaped as q.
  void read_queries(const HeadGrid& grid, std::int64_t head, std::int64_t first, const Tile& tile) const;
  /// From k or v.
  void read_keys(const HeadGrid& grid, std::int64_t kv_head, std::int64_t first, const Tile& tile) const;

 private:
  const AttentionCall& call_;
  std::int64_t index_;
  Range queries_;
  Range keys_;
};

}  // namespace warpfit::ops::cpu
