#pragma once

#include "kernels/expr/arithmetic.hpp"
#include "kernels/expr/op.hpp"

// Interval arithmetic, for the host's analysis of a tile and for generated source alike.
namespace warpfit::expr::math {

/// Holds every value that a term takes on a tile. Booleans are the integers 0 and 1.
template <class T>
struct Range {
  T low;
  T high;

  /// Holds all there are, and for reals that includes NaN.
  WARPFIT_PORTABLE static Range unknown() {
    if constexpr (kIsInteger<T>) {
      return {-0x7fffffffffffffff - 1, 0x7fffffffffffffff};
    } else {
      return {-float_from_bits(kernels::kInfinityBits), float_from_bits(kernels::kInfinityBits)};
    }
  }

  [[nodiscard]] WARPFIT_PORTABLE bool is_point() const { return low == high; }
  [[nodiscard]] WARPFIT_PORTABLE bool holds(T value) const { return low <= value && value <= high; }
  [[nodiscard]] WARPFIT_PORTABLE bool is_unknown() const { return low == unknown().low && high == unknown().high; }
  [[nodiscard]] WARPFIT_PORTABLE bool is_bounded() const { return low > unknown().low && high < unknown().high; }
};

using Integers = Range<Int>;
using Reals = Range<float>;

template <class T>
WARPFIT_PORTABLE Range<T> hull(Range<T> a, Range<T> b) {
  return {minimum(a.low, b.low), maximum(a.high, b.high)};
}

template <class T>
WARPFIT_PORTABLE Range<T> point(T value) {
  return is_nan(value) ? Range<T>::unknown() : Range<T>{value, value};
}

/// An arithmetic or bitwise operation, rounded by itself. One with a single operand ignores `b`.
template <Op O, class T>
WARPFIT_PORTABLE T apply(T a, [[maybe_unused]] T b) {  // NOLINT(readability-function-cognitive-complexity)
  // clang-format off
#define WARPFIT_EXPR_ONE(name) if constexpr (O == Op::name) return name(a); else
#define WARPFIT_EXPR_TWO(name) if constexpr (O == Op::name) return name(a, b); else
  if constexpr (O == Op::multiply && !kIsInteger<T>) return rounded_product(a, b); else
  WARPFIT_EXPR_REAL_UNARY(WARPFIT_EXPR_ONE) WARPFIT_EXPR_UNARY(WARPFIT_EXPR_ONE)
  WARPFIT_EXPR_BINARY(WARPFIT_EXPR_TWO) WARPFIT_EXPR_BITWISE(WARPFIT_EXPR_TWO)
  static_assert(O != O);  // NOLINT(misc-redundant-expression)
#undef WARPFIT_EXPR_ONE
#undef WARPFIT_EXPR_TWO
  // clang-format on
}

/// For an operation that is monotonic in each operand, and does not wrap.
template <Op O, class T>
WARPFIT_PORTABLE Range<T> at_corners(Range<T> a, Range<T> b) {
  return hull(hull(point(apply<O>(a.low, b.low)), point(apply<O>(a.low, b.high))),
              hull(point(apply<O>(a.high, b.low)), point(apply<O>(a.high, b.high))));
}

template <class T>
WARPFIT_PORTABLE Range<T> magnitude(Range<T> a) {
  const T low = absolute(a.low);
  const T high = absolute(a.high);
  if (low < 0) return Range<T>::unknown();
  return {a.holds(0) ? 0 : minimum(low, high), maximum(low, high)};
}

/// A sum, difference or product that might wrap is unknown.
template <Op O>
WARPFIT_PORTABLE Integers unless_wrapping(Integers a, Integers b) {
  const auto size = [](Integers x) { return maximum(absolute(to_real(x.low)), absolute(to_real(x.high))); };
  const float most = O == Op::multiply ? size(a) * size(b) : size(a) + size(b);
  return most < 0x1p62F ? at_corners<O>(a, b) : Integers::unknown();
}

template <Op O>
WARPFIT_PORTABLE Integers remainder_range(Integers a, Integers b) {
  if (b.low <= 0) return Integers::unknown();
  if (O == Op::trunc_modulo && a.low < 0) return {1 - b.high, b.high - 1};
  if (const Int width = subtract(a.high, a.low); b.is_point() && width >= 0 && width < b.low) {
    const Int low = modulo(a.low, b.low);
    if (width < b.low - low) return {low, low + width};
  }
  return {0, b.high - 1};
}

template <Op O>
WARPFIT_PORTABLE Integers bits_range(Integers a, Integers b) {
  if (O == Op::bit_and && (a.low >= 0) != (b.low >= 0)) return {0, a.low >= 0 ? a.high : b.high};
  if (a.low < 0 || b.low < 0) return Integers::unknown();
  if (O == Op::bit_and) return {0, minimum(a.high, b.high)};
  Int ones = a.high | b.high;
  for (int shift = 1; shift < 64; shift *= 2) ones |= ones >> shift;
  return {O == Op::bit_or ? maximum(a.low, b.low) : 0, ones};
}

template <Op O>
WARPFIT_PORTABLE Integers range_of(Integers a, Integers b) {
  if (a.is_point() && b.is_point()) return point(apply<O>(a.low, b.low));
  if constexpr (O == Op::negate || O == Op::add || O == Op::subtract || O == Op::multiply) {
    return unless_wrapping<O>(a, b);
  } else if constexpr (O == Op::absolute) {
    return magnitude(a);
  } else if constexpr (O == Op::quotient || O == Op::floor_divide) {
    return b.holds(0) || a.low == Integers::unknown().low ? Integers::unknown() : at_corners<O>(a, b);
  } else if constexpr (O == Op::modulo || O == Op::trunc_modulo) {
    return remainder_range<O>(a, b);
  } else if constexpr (O == Op::minimum || O == Op::maximum) {
    return at_corners<O>(a, b);
  } else if constexpr (O == Op::power) {
    return b.is_point() && b.low == 2 ? unless_wrapping<Op::multiply>(magnitude(a), magnitude(a)) : Integers::unknown();
  } else if constexpr (O == Op::shift_left) {
    if (b.low < 0 || b.high > 62) return Integers::unknown();
    return unless_wrapping<Op::multiply>(a, {Int{1} << b.low, Int{1} << b.high});
  } else if constexpr (O == Op::shift_right) {
    return b.low < 0 ? Integers::unknown() : at_corners<O>(a, b);
  } else {
    return bits_range<O>(a, b);
  }
}

/// Math libraries round these functions differently, each within a few units in the last place.
WARPFIT_PORTABLE Reals loosened(Reals a) {
  if (!a.is_bounded()) return Reals::unknown();
  const auto margin = [](float x) { return (absolute(x) * 0x1p-19F) + 0x1p-126F; };
  return {a.low - margin(a.low), a.high + margin(a.high)};
}

/// Rounding is monotonic, so bounds computed in fp32 hold for values computed in fp32.
template <Op O>
WARPFIT_PORTABLE Reals range_of(Reals a, Reals b) {
  if (!a.is_bounded() || !b.is_bounded()) return Reals::unknown();
  if constexpr (O == Op::absolute) {
    return magnitude(a);
  } else if constexpr (O == Op::quotient) {
    return b.holds(0) ? Reals::unknown() : at_corners<O>(a, b);
  } else if constexpr (O == Op::floor_divide || O == Op::modulo || O == Op::trunc_modulo) {
    return a.is_point() && b.is_point() && b.low != 0 ? point(apply<O>(a.low, b.low)) : Reals::unknown();
  } else if constexpr (O == Op::power) {
    const bool squares = b.is_point() && b.low == 2;
    return squares || a.low > 0 ? loosened(at_corners<O>(magnitude(a), b)) : Reals::unknown();
  } else if constexpr (O == Op::sin || O == Op::cos) {
    return loosened({-1, 1});
  } else if constexpr (O <= Op::rint || O == Op::sqrt || O >= Op::detach) {  // These round correctly.
    return at_corners<O>(a, b);
  } else {  // The rest increase.
    return loosened(hull(point(apply<O>(a.low, a.low)), point(apply<O>(a.high, a.high))));
  }
}

template <Op O, class T>
WARPFIT_PORTABLE Integers compared(Range<T> a, Range<T> b) {
  const auto verdict = [](bool always, bool ever) { return Integers{widen(always), widen(ever)}; };
  if (a.is_unknown() || b.is_unknown()) return {0, 1};
  if (O == Op::less) return verdict(a.high < b.low, a.low < b.high);
  if (O == Op::greater) return verdict(a.low > b.high, a.high > b.low);
  if (O == Op::less_equal) return verdict(a.high <= b.low, a.low <= b.high);
  if (O == Op::greater_equal) return verdict(a.low >= b.high, a.high >= b.low);
  return verdict(a.is_point() && b.is_point() && a.low == b.low, a.low <= b.high && b.low <= a.high);
}

template <class T>
WARPFIT_PORTABLE Range<T> chosen(Integers condition, Range<T> a, Range<T> b) {
  return !condition.is_point() ? hull(a, b) : condition.low != 0 ? a : b;
}

WARPFIT_PORTABLE Reals converted(Integers a) { return {to_real(a.low), to_real(a.high)}; }
WARPFIT_PORTABLE Integers converted(Reals a) { return {to_integer(a.low), to_integer(a.high)}; }

WARPFIT_PORTABLE Integers index_range(Integers index, Int size) {
  if (index.low < 0 && index.high >= 0) return {0, size - 1};
  return {clamp_index(index.low, size), clamp_index(index.high, size)};
}

}  // namespace warpfit::expr::math
