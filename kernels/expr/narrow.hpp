#pragma once

#include "kernels/expr/arithmetic.hpp"

// Quicker forms of arithmetic.hpp's operations, for integers that are known to fit 32 bits.
namespace warpfit::expr::math {

/// Divides by a positive number with a product and a shift. The host prepares it, and it travels as one word.
class Divisor {
 public:
  WARPFIT_PORTABLE static Int word_for(int divisor) {
    int shift = 31;
    while ((Int{1} << (shift - 31)) < divisor) ++shift;
    return (Int{shift} << 32) | kernels::ceil_div<Int>(Int{1} << shift, divisor);
  }

  WARPFIT_PORTABLE Divisor(int value, Int word) : value_(value), word_(word) {}

  [[nodiscard]] WARPFIT_PORTABLE int floor_divide(int a) const {
    const auto sign = static_cast<unsigned>(a >> 31);
    return static_cast<int>(divided(static_cast<unsigned>(a) ^ sign) ^ sign);
  }
  [[nodiscard]] WARPFIT_PORTABLE int quotient(int a) const {
    const auto sign = static_cast<unsigned>(a >> 31);
    return static_cast<int>((divided((static_cast<unsigned>(a) ^ sign) - sign) ^ sign) - sign);
  }
  [[nodiscard]] WARPFIT_PORTABLE int modulo(int a) const { return rest(a, floor_divide(a)); }
  [[nodiscard]] WARPFIT_PORTABLE int trunc_modulo(int a) const { return rest(a, quotient(a)); }

 private:
  /// Exact up to 2^31.
  [[nodiscard]] WARPFIT_PORTABLE unsigned divided(unsigned a) const {
    return static_cast<unsigned>((Bits{a} * static_cast<unsigned>(word_)) >> static_cast<int>(word_ >> 32));
  }
  [[nodiscard]] WARPFIT_PORTABLE int rest(int a, int whole) const {
    return static_cast<int>(static_cast<unsigned>(a) - (static_cast<unsigned>(whole) * static_cast<unsigned>(value_)));
  }

  int value_;
  Int word_;
};

WARPFIT_PORTABLE Int advanced(Int address, Int index, Int stride) { return address + (index * stride); }

/// The compiler would widen the factors, and take four instructions.
WARPFIT_PORTABLE Int advanced(Int address, int index, int stride) {
#ifdef __CUDACC__
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(index), "r"(stride));
  return address;
#else
  return advanced(address, Int{index}, Int{stride});
#endif
}

/// Of the two candidates for a wrapped index, the wrong one is the larger as an unsigned number.
WARPFIT_PORTABLE int clamp_index(int index, int size) {
  const auto within = static_cast<unsigned>(minimum(maximum(index, -size), size - 1));
  return static_cast<int>(minimum(within, within + static_cast<unsigned>(size)));
}

/// For an index that cannot be negative.
WARPFIT_PORTABLE int clamp_natural(int index, int size) {
  return static_cast<int>(minimum(static_cast<unsigned>(index), static_cast<unsigned>(size - 1)));
}

}  // namespace warpfit::expr::math
