#pragma once

#include "kernels/built_in/numbers.hpp"
#include "kernels/ptx/convert.cuh"

// Single elements of a `View`, of any type and stride.
namespace warpfit::kernels {

template <Type T>
__device__ __forceinline__ u8* address_of(const View& view, i64 row, i64 column) {
  return static_cast<u8*>(view.data) + (((row * view.row_stride) + (column * view.column_stride)) * kBytes<T>);
}

/// Leaves the bits as they are, so that nothing waits for the load until `to_float`.
template <Type T>
__device__ __forceinline__ u32 load_bits(const u8* address) {
  if constexpr (kBytes<T> == 4) return *reinterpret_cast<const u32*>(address);
  if constexpr (kBytes<T> == 2) return *reinterpret_cast<const u16*>(address);
  return *address;
}

template <Type T>
__device__ __forceinline__ float to_float(u32 bits) {
  static_assert(T != Type::e4m3);
  if constexpr (T == Type::fp32) return __uint_as_float(bits);
  if constexpr (T == Type::e8m0) return from_e8m0(static_cast<u8>(bits));
  return widen<T>(static_cast<u16>(bits));
}

template <Type T>
__device__ __forceinline__ float load_element(const View& view, i64 row, i64 column) {
  return to_float<T>(load_bits<T>(address_of<T>(view, row, column)));
}

/// Predicated here, because the compiler would branch around each store and its address.
template <Type T>
__device__ __forceinline__ void store_if(bool condition, u8* address, float value) {
  if constexpr (T == Type::fp32) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"(static_cast<int>(condition)),
        "l"(address), "f"(value)
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(static_cast<int>(condition)),
        "l"(address), "h"(static_cast<u16>(narrow_pair<T>(value, 0.0F)))
        : "memory");
  }
}

template <Type T>
__device__ __forceinline__ const u8* scale_address(const Scales& scales, int row, int k_block) {
  return address_of<T>(scales.view, row >> scales.row_shift, k_block);
}

/// The same matrix, seen from one of its elements.
template <Type T>
__device__ __forceinline__ View view_from(const View& view, i64 row, i64 column) {
  return {address_of<T>(view, row, column), view.row_stride, view.column_stride};
}

}  // namespace warpfit::kernels
