#include "expr/ranges.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/expr/arithmetic.hpp"

namespace warpfit::expr {
namespace {

using math::Int;
__extension__ using Wide = __int128;

/// For a function that is monotonic in each operand. An integer that might wrap, or a NaN, makes the range unknown.
template <class T, class F>
Range<T> at_corners(Range<T> a, Range<T> b, const F& f) {
  const std::array values{f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)};
  if (!std::ranges::all_of(values, [](auto v) { return v >= Range<T>().low && v <= Range<T>().high; })) return {};
  return {static_cast<T>(std::ranges::min(values)), static_cast<T>(std::ranges::max(values))};
}

template <class T>
Range<T> magnitude(Range<T> a) {
  const T low = math::absolute(a.low);
  const T high = math::absolute(a.high);
  if (low < 0) return {};
  return {a.holds(0) ? 0 : std::min(low, high), std::max(low, high)};
}

Integers remainder_range(Op op, Integers a, Integers b) {
  if (b.low <= 0 || (op == Op::trunc_modulo && a.low < 0)) return {};
  if (b.is_point() && math::floor_divide(a.low, b.low) == math::floor_divide(a.high, b.low)) {
    return {math::modulo(a.low, b.low), math::modulo(a.high, b.low)};
  }
  return {0, b.high - 1};
}

Integers bits_range(Op op, Integers a, Integers b) {
  if (a.low < 0 || b.low < 0) return {};
  if (op == Op::bit_and) return {0, std::min(a.high, b.high)};
  const auto ones = static_cast<Int>((1ULL << std::bit_width(static_cast<math::Bits>(a.high | b.high))) - 1);
  return {op == Op::bit_or ? std::max(a.low, b.low) : 0, ones};
}

/// Math libraries round these functions differently, each within a few units in the last place.
Reals loosened(Reals a) {
  if (!std::isfinite(a.low) || !std::isfinite(a.high)) return {};
  const auto margin = [](float x) { return std::fabs(x) * 0x1p-19F + std::numeric_limits<float>::min(); };
  return {a.low - margin(a.low), a.high + margin(a.high)};
}

float real_function(Op op, float a) {
  switch (op) {
#define WARPFIT_EXPR_CASE(name) \
  case Op::name:                \
    return math::name(a);
    WARPFIT_EXPR_REAL_UNARY(WARPFIT_EXPR_CASE)
#undef WARPFIT_EXPR_CASE
    default:
      return std::numeric_limits<float>::quiet_NaN();
  }
}

template <class T>
T arithmetic(Op op, T a, T b) {
  switch (op) {
#define WARPFIT_EXPR_CASE(name) \
  case Op::name:                \
    return math::name(a, b);
    WARPFIT_EXPR_BINARY(WARPFIT_EXPR_CASE)
    default:
      break;
  }
  if constexpr (std::integral<T>) {
    switch (op) {
      WARPFIT_EXPR_BITWISE(WARPFIT_EXPR_CASE)
#undef WARPFIT_EXPR_CASE
      default:
        break;
    }
  }
  return op == Op::negate ? math::negate(a) : math::absolute(a);
}

}  // namespace

Integers range_of(Op op, Integers a, Integers b) {
  const auto exact = [op](Int x, Int y) { return arithmetic(op, x, y); };
  if (a.is_point() && b.is_point()) return at_corners(a, b, exact);
  switch (op) {
    case Op::negate:
      return at_corners(a, a, [](Wide x, Wide) { return -x; });
    case Op::absolute:
      return magnitude(a);
    case Op::add:
      return at_corners(a, b, [](Wide x, Wide y) { return x + y; });
    case Op::subtract:
      return at_corners(a, b, [](Wide x, Wide y) { return x - y; });
    case Op::multiply:
      return at_corners(a, b, [](Wide x, Wide y) { return x * y; });
    case Op::quotient:
    case Op::floor_divide:
      return b.holds(0) || a.low == Integers().low ? Integers() : at_corners(a, b, exact);
    case Op::modulo:
    case Op::trunc_modulo:
      return remainder_range(op, a, b);
    case Op::minimum:
    case Op::maximum:
      return at_corners(a, b, exact);
    case Op::power:
      if (!b.is_point() || b.low != 2) return {};
      return at_corners(magnitude(a), magnitude(a), [](Wide x, Wide y) { return x * y; });
    case Op::shift_left:
      if (b.low < 0 || b.high > 62) return {};
      return at_corners(a, b, [](Wide x, Int y) { return x * (Int{1} << y); });
    case Op::shift_right:
      return b.low < 0 ? Integers() : at_corners(a, b, exact);
    default:
      return bits_range(op, a, b);
  }
}

// Rounding is monotonic, so bounds computed in fp32 hold for values computed in fp32.
Reals range_of(Op op, Reals a, Reals b) {
  const auto is_finite = [](Reals x) { return std::isfinite(x.low) && std::isfinite(x.high); };
  if (!is_finite(a) || !is_finite(b)) return {};
  const auto exact = [op](float x, float y) { return arithmetic(op, x, y); };
  const auto function = [op](float x, float) { return real_function(op, x); };
  switch (op) {
    case Op::absolute:
      return magnitude(a);
    case Op::negate:
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::minimum:
    case Op::maximum:
      return at_corners(a, b, exact);
    case Op::quotient:
      return b.holds(0) ? Reals() : at_corners(a, b, exact);
    case Op::floor_divide:
    case Op::modulo:
    case Op::trunc_modulo:
      return a.is_point() && b.is_point() && b.low != 0 ? at_corners(a, b, exact) : Reals();
    case Op::power:
      if (b.is_point() && b.low == 2) return loosened(at_corners(magnitude(a), b, exact));
      return a.low > 0 ? loosened(at_corners(a, b, exact)) : Reals();
    case Op::sin:
    case Op::cos:
      return loosened({-1, 1});
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::rint:
    case Op::sqrt:
    case Op::detach:
      return at_corners(a, a, function);
    default:  // The rest increase.
      return loosened(at_corners(a, a, function));
  }
}

}  // namespace warpfit::expr
