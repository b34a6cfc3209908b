#include "expr/tiles.hpp"

#include <algorithm>
#include <vector>

#include "expr/interval.hpp"

namespace warpfit::expr {

Coverage classify(const Function& mask, const Tile& tile) {
  if (tile.first_query >= tile.end_query || tile.first_key >= tile.end_key) return Coverage::empty;
  check_readable(mask);
  constexpr std::int64_t kMostScanned = 4096;
  const Box box{math::point<math::Int>(tile.batch), math::point<math::Int>(tile.head),
                math::Integers{tile.first_query, tile.end_query - 1}, math::Integers{tile.first_key, tile.end_key - 1}};
  const math::Integers result = analyse(mask, box, kMostScanned).back().integer;
  if (!result.is_point()) return Coverage::partial;
  return result.low != 0 ? Coverage::full : Coverage::empty;
}

Coverage classify_exactly(Evaluator& mask, const Tile& tile) {
  if (const Coverage bound = classify(mask.function(), tile); bound != Coverage::partial) return bound;
  std::vector<std::uint8_t> keep(tile.end_key - tile.first_key);
  bool kept = false;
  bool dropped = false;
  for (std::int64_t query = tile.first_query; query < tile.end_query; ++query) {
    mask.mask({tile.batch, tile.head, query, tile.first_key}, keep);
    kept = kept || std::ranges::count(keep, 1) != 0;
    dropped = dropped || std::ranges::count(keep, 0) != 0;
    if (kept && dropped) return Coverage::partial;
  }
  return kept ? Coverage::full : Coverage::empty;
}

}  // namespace warpfit::expr
