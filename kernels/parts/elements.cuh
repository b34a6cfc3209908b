#pragma once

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
  if constexpr (T == Type::e8m0) return decode_e8m0(static_cast<u8>(bits));
  return widen<T>(static_cast<u16>(bits));
}

template <Type T>
__device__ __forceinline__ float load_element(const View& view, i64 row, i64 column) {
  return to_float<T>(load_bits<T>(address_of<T>(view, row, column)));
}

template <Type T>
__device__ __forceinline__ void store_value(u8* address, float value) {
  if constexpr (T == Type::fp32) {
    *reinterpret_cast<float*>(address) = value;
  } else {
    *reinterpret_cast<u16*>(address) = static_cast<u16>(narrow_pair<T>(value, 0.0F));
  }
}

template <Type T>
__device__ __forceinline__ void store_element(const View& view, i64 row, i64 column, float value) {
  store_value<T>(address_of<T>(view, row, column), value);
}

}  // namespace warpfit::kernels
