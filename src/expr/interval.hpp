#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "expr/graph.hpp"
#include "kernels/expr/ranges.hpp"

namespace warpfit::expr {

/// A node uses the member for its type.
struct Interval {
  math::Integers integer = math::Integers::unknown();
  math::Reals real = math::Reals::unknown();
};

/// The ranges of the batch, the head, the query and the key.
using Box = std::array<math::Integers, 4>;

/// An interval for each node of the value. A load's is read from the elements that it indexes if there are no more than
/// `most_scanned`, and is otherwise that of their type.
[[nodiscard]] std::vector<Interval> analyse(const Function& function, const Box& box, std::int64_t most_scanned);

/// How many of each index a call has.
struct Extents {
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
};

/// The function's structure, marked with the terms that fit 32 bits in such a call, whatever its tensors hold. A narrow
/// index has a size and a stride in bytes that fit too, a narrow scalar that divides is positive, and a
/// narrow `converted_difference` is of small integers.
[[nodiscard]] Structure narrowed(const Function& function, const Extents& extents);

}  // namespace warpfit::expr
