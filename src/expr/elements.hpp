#pragma once

#include <cstdint>

#include "kernels/expr/arithmetic.hpp"
#include "warpfit/expr.hpp"

namespace warpfit::expr {

/// The element that lies `offset` elements from the start.
template <class T>
[[nodiscard]] T element_at(const Array& array, std::int64_t offset) {
  const auto as = [&]<class Stored>(Stored) { return static_cast<const Stored*>(array.data)[offset]; };
  switch (array.element) {
    case Element::boolean:
      return static_cast<T>(as(std::uint8_t{}) != 0);
    case Element::uint8:
      return static_cast<T>(as(std::uint8_t{}));
    case Element::int8:
      return static_cast<T>(as(std::int8_t{}));
    case Element::int16:
      return static_cast<T>(as(std::int16_t{}));
    case Element::int32:
      return static_cast<T>(as(std::int32_t{}));
    case Element::int64:
      return static_cast<T>(as(std::int64_t{}));
    case Element::fp16:
      return static_cast<T>(math::from_fp16(as(std::uint16_t{})));
    case Element::bf16:
      return static_cast<T>(math::from_bf16(as(std::uint16_t{})));
    case Element::fp32:
      return static_cast<T>(as(float{}));
    default:
      return static_cast<T>(as(double{}));
  }
}

}  // namespace warpfit::expr
