#pragma once

#include "kernels/parts/types.hpp"

namespace warpfit::kernels {

/// The host prepares it, and a kernel divides numbers below 2^31 by it in two instructions. Unlike a true division,
/// those leave a uniform value in uniform registers.
struct Divisor {
  u32 value = 1;
  u32 multiplier = 1;
  u32 shift = 0;

  static constexpr Divisor of(i64 value) {
    u32 shift = 31;
    while ((i64{1} << (shift - 31)) < value) ++shift;
    return {static_cast<u32>(value), static_cast<u32>(ceil_div(i64{1} << shift, value)), shift};
  }

  struct Division {
    u32 quotient;
    u32 remainder;
  };
  [[nodiscard]] constexpr Division divide(u32 number) const {
    const auto quotient = static_cast<u32>((u64{number} * multiplier) >> shift);
    return {quotient, number - (quotient * value)};
  }
};

}  // namespace warpfit::kernels
