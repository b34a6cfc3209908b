#pragma once

#include "kernels/expr/arithmetic.hpp"
#include "kernels/parts/divisor.hpp"

// Quicker forms of arithmetic.hpp's operations, for integers that are known to fit 32 bits.
namespace warpfit::expr::math {

/// Divides numbers of either sign by a positive one. The host prepares it, and it travels as one word.
class SignedDivisor {
 public:
  WARPFIT_PORTABLE static Int word_for(int value) {
    const auto divisor = kernels::Divisor::of(value);
    return (Int{divisor.shift} << 32) | divisor.multiplier;
  }

  WARPFIT_PORTABLE SignedDivisor(int value, Int word)
      : divisor_{static_cast<unsigned>(value), static_cast<unsigned>(word), static_cast<unsigned>(word >> 32)} {}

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
  [[nodiscard]] WARPFIT_PORTABLE unsigned divided(unsigned a) const { return divisor_.divide(a).quotient; }
  [[nodiscard]] WARPFIT_PORTABLE int rest(int a, int whole) const {
    return static_cast<int>(static_cast<unsigned>(a) - (static_cast<unsigned>(whole) * divisor_.value));
  }

  kernels::Divisor divisor_;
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

inline constexpr int kSmallInteger = 1 << 22;

/// `to_real(a - b)` for small integers. Each becomes a real by a sum that many pairs share, with no conversion.
WARPFIT_PORTABLE float real_difference(int a, int b) {
  constexpr unsigned kHalfway = 0x4b400000;  // Between 2^23 and 2^24, where reals are 1 apart.
  return float_from_bits(kHalfway + static_cast<unsigned>(a)) - float_from_bits(kHalfway + static_cast<unsigned>(b));
}

/// For an index that cannot be negative.
WARPFIT_PORTABLE int clamp_natural(int index, int size) {
  return static_cast<int>(minimum(static_cast<unsigned>(index), static_cast<unsigned>(size - 1)));
}

}  // namespace warpfit::expr::math
