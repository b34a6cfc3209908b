#pragma once

#include "kernels/built_in/scaled.hpp"

// How a main loop reads one row of an operand, as `row_of` gives it.
namespace warpfit::kernels {

/// How many values share a scale: a multiple of 128, 32 or 16 with scales of one byte, or what the view says.
enum class Blocks : u8 { none, coarse, fine, any };

struct AnyReader {
  static constexpr Blocks kBlocks = Blocks::any;
  static __device__ __forceinline__ RawQuad fetch(const TypedView& view, const Place& place) {
    return fetch_values(view, place);
  }
  static __device__ __forceinline__ Quad decode(const TypedView& view, const RawQuad& raw) {
    return decode_values(view.type, raw);
  }
};

/// For rows of whole, aligned quads.
template <Type T, Blocks B = Blocks::none>
struct PackedReader {
  static constexpr Blocks kBlocks = B;
  static __device__ __forceinline__ RawQuad fetch(const TypedView& view, const Place& place) {
    const char* address = static_cast<const char*>(view.data) + place.column * kBytes<T>;
    return place.count > 0 ? fetch_packed<kBytes<T>>(address) : RawQuad{};
  }
  static __device__ __forceinline__ Quad decode(const TypedView& /*view*/, const RawQuad& raw) {
    return kernels::decode(T, raw);
  }
};

/// For such rows in any microscaled format.
struct MicroscaledReader {
  static constexpr Blocks kBlocks = Blocks::fine;
  static __device__ __forceinline__ RawQuad fetch(const TypedView& view, const Place& place) {
    if (view.type == Type::e4m3) return PackedReader<Type::e4m3>::fetch(view, place);
    const char* address = static_cast<const char*>(view.data) + static_cast<u32>(place.column) / 2;
    return {{place.count > 0 ? read<u16>(address) : 0U}};
  }
  static __device__ __forceinline__ Quad decode(const TypedView& view, const RawQuad& raw) {
    return view.type == Type::e4m3 ? kernels::decode(Type::e4m3, raw) : decode_values(Type::e2m1x2, raw);
  }
};

}  // namespace warpfit::kernels
