#pragma once

#include <cstdint>

#include "expr/evaluate.hpp"
#include "warpfit/expr.hpp"

namespace warpfit::expr {

/// The pairs of one batch and head in `[first_query, end_query) x [first_key, end_key)`.
struct Tile {
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t first_query = 0;
  std::int64_t end_query = 0;
  std::int64_t first_key = 0;
  std::int64_t end_key = 0;
};

enum class Coverage : std::uint8_t { empty, partial, full };

/// By interval analysis of a checked mask function, without visiting the pairs. `empty` and `full` are always true;
/// `partial` may also mean that the analysis cannot tell.
[[nodiscard]] Coverage classify(const Function& mask, const Tile& tile);

/// `classify`, and then visits pairs until it is sure of a `partial`.
[[nodiscard]] Coverage classify_exactly(Evaluator& mask, const Tile& tile);

}  // namespace warpfit::expr
