#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/expr.hpp"

namespace warpfit::expr {

/// What generated structs need, once in a source and before them.
[[nodiscard]] std::string cuda_prelude();

/// A struct called `name`, whose stages let a kernel compute each term in the outermost loop that it can:
///
///     Arguments a                                        the words of `cuda_arguments`
///     PerHead h  = per_head(a, batch, head)
///     PerQuery q = per_query(a, h, query)
///     PerKey k   = per_key(a, h, key)
///     value(a, h, q, k, score)                           a float, or a mask's bool; a mask ignores `score`
///     slope(a, h, q, k, score)                           the derivative by the score; not for a mask
///     add_gradients(a, h, q, k, score, gradient)         atomically, to each `Array::gradient` that is set; nor this
[[nodiscard]] std::string cuda_source(const Structure& structure, std::string_view name);

/// The function's addresses, sizes, strides and scalars.
[[nodiscard]] std::vector<std::int64_t> cuda_arguments(const Function& function);

}  // namespace warpfit::expr
