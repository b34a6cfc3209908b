#pragma once

#include "kernels/built_in/quad.hpp"

// How a main loop reads one row of an operand, as `row_of` gives it.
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
    const char* address = static_cast<const char*>(view.data) + place.column * kBytes<T>;
    return place.count > 0 ? fetch_packed<kBytes<T>>(address) : RawQuad{};
  }
  static __device__ __forceinline__ Quad decode(const TypedView& /*view*/, const RawQuad& raw) {
    return kernels::decode(T, raw);
  }
};

}  // namespace warpfit::kernels
