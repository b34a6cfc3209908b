#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/expr.hpp"

namespace warpfit::expr {

/// How closely a score function's reals are computed. Masks are always exact, and so is whatever decides a comparison
/// or is rounded to a whole number, unless it depends on the score.
enum class Precision : std::uint8_t {
  exact,
  fine,    ///< By kernels/expr/fast.cuh.
  coarse,  ///< So too, but the tanh of a score has 11 bits, and needs `Feature::load_matrix`.
};

/// Includes what it needs, and defines a struct called `name`, whose stages let a kernel compute each term in the
/// outermost loop that it can. Indices are `int`s, and are not negative.
///
///     Arguments a                                        the words of `cuda_arguments`
///     PerHead h  = per_head(a, batch, head)
///     PerQuery q = per_query(a, h, query)
///     PerKey k   = per_key(a, h, key)
///     value(a, h, q, k, score)                           a float, or a mask's bool; a mask ignores `score`
///     slope(a, h, q, k, score)                           the derivative by the score; not for a mask
///     add_gradients(a, h, q, k, score, gradient)         atomically, to each `Array::gradient` that is set; nor this
///
/// Unless the precision is exact, a whole warp calls `add_gradients` together.
[[nodiscard]] std::string cuda_source(const Structure& structure, std::string_view name,
                                      Precision precision = Precision::exact);

/// A mask's struct with more members, which bound it on a tile without visiting the pairs:
///
///     QueryRanges ranges_of(q)                           of one query's terms; `KeyRanges` has the same two
///     QueryRanges hull_of(some, others)
///     Integers bounds(a, h, query_ranges, key_ranges)    within 0 and 1
[[nodiscard]] std::string cuda_source_with_bounds(const Structure& mask, std::string_view name);

/// The function's addresses, sizes, strides and scalars.
[[nodiscard]] std::vector<std::int64_t> cuda_arguments(const Function& function);

}  // namespace warpfit::expr
