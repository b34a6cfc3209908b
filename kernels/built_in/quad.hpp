#pragma once

#include "kernels/built_in/numbers.hpp"

// Matrices whose type and strides are known only at run time. They are read and written four columns at once, which
// is one instruction where the address allows, and a quarter of the branches everywhere.
namespace warpfit::kernels {

inline constexpr int kQuad = 4;

/// Strides count elements. Null data marks an operand that is absent.
struct TypedView {
  void* data;
  i64 row_stride;
  i64 column_stride;
  Type type;
  i64 group_stride;  ///< To the next group's matrix; 0 if there is only one.
};

/// FP4 `values` have strides in bytes, though a `Place` counts their values.
struct ScaledView {
  TypedView values;
  TypedView scales;
  int row_shift;           ///< 2^row_shift rows share a row of scales.
  int column_shift;        ///< And 2^column_shift columns a column of them.
  TypedView global_scale;  ///< One FP32 that multiplies too, if present.
};

/// Up to four elements of a row. Those past `count` are not touched, and read as zero.
struct Place {
  i64 row;
  i64 column;
  int count;
};

struct Quad {
  float at[kQuad];
};

/// A quad as it lies in memory. Fetching apart from decoding lets a kernel work while its loads are in flight.
struct RawQuad {
  u32 word[kQuad];
};

template <int Size>
struct alignas(kQuad* Size) Words {
  u32 word[Size];
};

WARPFIT_PORTABLE i64 smaller(i64 first, i64 second) { return first < second ? first : second; }

/// The quad at `column` of a row that ends before `end`; its count is 0 or less past that.
WARPFIT_PORTABLE Place place_at(i64 row, i64 column, i64 end) {
  const auto left = static_cast<int>(end - column);
  return {row, column, left < kQuad ? left : kQuad};
}

template <int Size>
WARPFIT_PORTABLE char* address_of(const TypedView& view, i64 row, i64 column) {
  return static_cast<char*>(view.data) + (row * view.row_stride + column * view.column_stride) * Size;
}

template <int Size>
WARPFIT_PORTABLE bool is_packed(const TypedView& view, const Place& place) {
  const auto address = reinterpret_cast<u64>(address_of<Size>(view, place.row, place.column));
  return place.count == kQuad && view.column_stride == 1 && address % alignof(Words<Size>) == 0;
}

template <int Size>
WARPFIT_PORTABLE RawQuad fetch_packed(const void* address) {
  const auto words = read<Words<Size>>(address);
  RawQuad raw{};
  for (int i = 0; i < Size; ++i) raw.word[i] = words.word[i];
  return raw;
}

template <class Element>
WARPFIT_PORTABLE RawQuad fetch_as(const TypedView& view, const Place& place) {
  constexpr int kSize = sizeof(Element);
  const char* address = address_of<kSize>(view, place.row, place.column);
  if (is_packed<kSize>(view, place)) return fetch_packed<kSize>(address);
  RawQuad raw{};
  for (int i = 0; i < kQuad; ++i) {
    const u32 bits = i < place.count ? read<Element>(address + i * view.column_stride * kSize) : 0;
    raw.word[i * kSize / 4] |= bits << (i * kSize % 4 * 8);
  }
  return raw;
}

template <class Element>
WARPFIT_PORTABLE void store_as(const TypedView& view, const Place& place, const u32 (&codes)[kQuad]) {
  constexpr int kSize = sizeof(Element);
  char* address = address_of<kSize>(view, place.row, place.column);
  if (is_packed<kSize>(view, place)) {
    Words<kSize> words{};
    for (int i = 0; i < kQuad; ++i) words.word[i * kSize / 4] |= codes[i] << (i * kSize % 4 * 8);
    write(address, words);
    return;
  }
  for (int i = 0; i < kQuad; ++i) {
    if (i < place.count) write(address + i * view.column_stride * kSize, static_cast<Element>(codes[i]));
  }
}

/// The view that starts `offset` elements on. One that is absent has no strides, and stays absent.
WARPFIT_PORTABLE TypedView advanced(TypedView view, i64 offset) {
  view.data = static_cast<char*>(view.data) + offset * bytes_of(view.type);
  return view;
}

WARPFIT_PORTABLE TypedView in_group(const TypedView& view, i64 group) {
  return advanced(view, group * view.group_stride);
}

/// One row as a matrix of its own, which spares a main loop the row's offset.
WARPFIT_PORTABLE TypedView row_of(const TypedView& view, i64 row) {
  return {advanced(view, row * view.row_stride).data, 0, view.column_stride, view.type};
}

WARPFIT_PORTABLE RawQuad fetch(const TypedView& view, const Place& place) {
  if (view.type == Type::fp32) return fetch_as<u32>(view, place);
  return view.type == Type::e4m3 ? fetch_as<u8>(view, place) : fetch_as<u16>(view, place);
}

WARPFIT_PORTABLE Quad decode(Type type, const RawQuad& raw) {
  const u32 low = raw.word[0];
  const u32 high = raw.word[1];
  switch (type) {
    case Type::fp16:
      return {{from_fp16(low), from_fp16(low >> 16), from_fp16(high), from_fp16(high >> 16)}};
    case Type::bf16:
      return {{from_bf16(low), from_bf16(low >> 16), from_bf16(high), from_bf16(high >> 16)}};
    case Type::e4m3:
      return {{from_e4m3(low), from_e4m3(low >> 8), from_e4m3(low >> 16), from_e4m3(low >> 24)}};
    default:
      return {
          {float_from_bits(low), float_from_bits(high), float_from_bits(raw.word[2]), float_from_bits(raw.word[3])}};
  }
}

WARPFIT_PORTABLE Quad load(const TypedView& view, const Place& place) { return decode(view.type, fetch(view, place)); }

/// For fp32, fp16 and bf16.
WARPFIT_PORTABLE void store_floats(const TypedView& view, const Place& place, const Quad& quad) {
  u32 codes[kQuad];
  if (view.type == Type::fp32) {
    for (int i = 0; i < kQuad; ++i) codes[i] = bits_of(quad.at[i]);
    store_as<u32>(view, place, codes);
    return;
  }
  for (int i = 0; i < kQuad; ++i) codes[i] = view.type == Type::fp16 ? to_fp16(quad.at[i]) : to_bf16(quad.at[i]);
  store_as<u16>(view, place, codes);
}

WARPFIT_PORTABLE Quad times(const Quad& quad, float factor) {
  return {{quad.at[0] * factor, quad.at[1] * factor, quad.at[2] * factor, quad.at[3] * factor}};
}

struct Region {
  i64 row;
  i64 column;
  i64 rows;
  i64 columns;
};

/// One of the threads that share some work. The CPU is {0, 1}.
struct Lane {
  u32 index;
  u32 count;
};

/// Calls `visit(place)` for the lane's share of the region. Neighbouring lanes get neighbouring quads.
template <class Visit>
WARPFIT_PORTABLE void for_each_quad(const Region& region, Lane lane, const Visit& visit) {
  const auto quads = static_cast<u32>((region.columns + kQuad - 1) / kQuad);
  if (quads == 0) return;
  const u32 row_step = lane.count / quads;
  const u32 quad_step = lane.count % quads;
  u32 quad = lane.index % quads;
  for (i64 row = lane.index / quads; row < region.rows; row += row_step) {
    visit(place_at(region.row + row, region.column + static_cast<i64>(quad) * kQuad, region.column + region.columns));
    quad += quad_step;
    if (quad >= quads) {
      quad -= quads;
      ++row;
    }
  }
}

}  // namespace warpfit::kernels
