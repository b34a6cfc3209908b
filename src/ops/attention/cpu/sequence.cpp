#include "ops/attention/cpu/sequence.hpp"

namespace warpfit::ops::cpu {
namespace {

Range range_in(const std::optional<HeadGrid>& offsets, std::int64_t index, std::int64_t rows) {
  if (!offsets) return {0, rows};
  const std::int64_t first = std::clamp<std::int64_t>(integer_at(*offsets, index), 0, rows);
  return {first, std::clamp(integer_at(*offsets, index + 1), first, rows) - first};
}

Range keys_of(const AttentionCall& call, std::int64_t index) {
  Range keys = range_in(call.kv_offsets, index, call.page_table ? kLargestSize : call.k.rows());
  if (call.page_table) keys = {0, std::min(keys.count, call.kv_capacity())};
  if (call.kv_lengths) keys.count = std::clamp<std::int64_t>(integer_at(*call.kv_lengths, index), 0, keys.count);
  return keys;
}

}  // namespace

Sequence::Sequence(const AttentionCall& call, std::int64_t index)
    : call_(call),
      index_(index),
      queries_(range_in(call.q_offsets, index, call.q.rows())),
      keys_(keys_of(call, index)) {}

Range Sequence::band_of(Range queries) const {
  const std::int64_t first = std::clamp<std::int64_t>(place_of(queries.first) - call_.left, 0, keys_.count);
  return {first, std::clamp(place_of(queries.end()) + call_.right, first, keys_.count) - first};
}

void Sequence::read_queries(const HeadGrid& grid, std::int64_t head, std::int64_t first, const Tile& tile) const {
  for (std::int64_t i = 0; i < tile.rows; ++i) read_row(grid, index_, head, queries_.first + first + i, 0, tile[i]);
}

void Sequence::read_keys(const HeadGrid& grid, std::int64_t kv_head, std::int64_t first, const Tile& tile) const {
  for (std::int64_t j = 0; j < tile.rows; ++j) {
    const std::int64_t key = keys_.first + first + j;
    if (call_.page_table) {
      const std::int64_t page = integer_at(*call_.page_table, index_, key / grid.rows());
      read_row(grid, std::clamp<std::int64_t>(page, 0, grid.batch() - 1), kv_head, key % grid.rows(), 0, tile[j]);
    } else {
      read_row(grid, index_, kv_head, key, 0, tile[j]);
    }
  }
}

}  // namespace warpfit::ops::cpu
