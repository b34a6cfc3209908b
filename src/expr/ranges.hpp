#pragma once

#include "expr/interval.hpp"

namespace warpfit::expr {

using Integers = Range<long long>;
using Reals = Range<float>;

/// The range of an arithmetic or bitwise operation. One with a single operand ignores `b`.
[[nodiscard]] Integers range_of(Op op, Integers a, Integers b);
[[nodiscard]] Reals range_of(Op op, Reals a, Reals b);

}  // namespace warpfit::expr
