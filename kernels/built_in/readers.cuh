#pragma once

#include "kernels/built_in/quad.hpp"

// How a main loop reads an operand.
namespace warpfit::kernels {

struct AnyReader {
  static constexpr bool kScaled = true;
  static __device__ __forceinline__ RawQuad fetch(const TypedView& view, const Place& place) {
    return kernels::fetch(view, place);
  }
  static __device__ __forceinline__ Quad decode(const TypedView& view, const RawQuad& raw) {
    return kernels::decode(view.type, raw);
  }
};

/// For rows of whole, aligned quads.
template <Type T>
struct PackedReader {
  static constexpr bool kScaled = T == Type::e4m3;
  static __device__ __forceinline__ RawQuad fetch(const TypedView& view, const Place& place) {
    const char* row = address_of<kBytes<T>>(view, place.row, 0);
    return place.count > 0 ? fetch_packed<kBytes<T>>(row + place.column * kBytes<T>) : RawQuad{};
  }
  static __device__ __forceinline__ Quad decode(const TypedView& /*view*/, const RawQuad& raw) {
    return kernels::decode(T, raw);
  }
};

}  // namespace warpfit::kernels
