#include "kernels/parts/divisor.hpp"

#include <gtest/gtest.h>

#include <cstdint>

namespace warpfit::testing {
namespace {

TEST(Divisor, IsExactAroundTheFirstAndLastMultiples) {
  constexpr std::uint32_t kLargest = 0x7fffffff;
  for (const std::uint32_t value : {1U, 2U, 3U, 7U, 641U, 65535U, 65536U, 65537U, (1U << 30) + 1, kLargest}) {
    const kernels::Divisor divisor = kernels::Divisor::of(value);
    const std::uint32_t last = kLargest - (kLargest % value);
    for (const std::uint32_t number : {0U, value - 1, value, last - 1, last, kLargest}) {
      EXPECT_EQ(divisor.divide(number).quotient, number / value) << number << " / " << value;
      EXPECT_EQ(divisor.divide(number).remainder, number % value) << number << " % " << value;
    }
  }
}

}  // namespace
}  // namespace warpfit::testing
