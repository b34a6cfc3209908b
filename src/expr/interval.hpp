#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "expr/graph.hpp"
#include "expr/tiles.hpp"

namespace warpfit::expr {

/// Holds every value that a node takes on a tile. The default holds all there are, and for reals that includes NaN.
template <class T>
struct Range {
  T low = std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();
  T high = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

  [[nodiscard]] bool is_point() const { return low == high; }
  [[nodiscard]] bool holds(T value) const { return low <= value && value <= high; }
  [[nodiscard]] bool is_unknown() const { return low == Range().low && high == Range().high; }
};

/// A node uses the member for its type. Booleans are 0 and 1.
struct Interval {
  Range<long long> integer;
  Range<float> real;
};

/// The most elements of a captured tensor that one load's range is read from.
inline constexpr std::int64_t kMaxScanned = 4096;

/// Fills in an interval for each node. It allocates nothing and reads only flat lists, as device code would have to.
void analyse(std::span<const Node> nodes, std::span<const Array> tensors, std::span<const Scalar> scalars,
             const Tile& tile, std::span<Interval> intervals);

}  // namespace warpfit::expr
