#pragma once

#include "kernels/built_in/quad.hpp"

// Reads a `ScaledView` of any format. A quad's column is a multiple of four, so it has one scale.
namespace warpfit::kernels {

WARPFIT_PORTABLE ScaledView in_group(const ScaledView& view, i64 group) {
  return {in_group(view.values, group), in_group(view.scales, group), view.row_shift, view.column_shift,
          in_group(view.global_scale, group)};
}

WARPFIT_PORTABLE ScaledView row_of(const ScaledView& view, i64 row) {
  return {row_of(view.values, row), row_of(view.scales, row >> view.row_shift), 0, view.column_shift,
          view.global_scale};
}

WARPFIT_PORTABLE RawQuad fetch_values(const TypedView& view, const Place& place) {
  if (view.type != Type::e2m1x2) return fetch(view, place);
  const char* address = address_of<1>(view, place.row, static_cast<u32>(place.column) / 2);
  const u32 low = place.count > 0 ? read<u8>(address) : 0;
  const u32 high = place.count > 2 ? read<u8>(address + view.column_stride) : 0;
  return {{low | (high << 8)}};
}

WARPFIT_PORTABLE Quad decode_values(Type type, const RawQuad& raw) {
  if (type != Type::e2m1x2) return decode(type, raw);
  const u32 codes = raw.word[0];
  return {{from_e2m1(codes), from_e2m1(codes >> 4), from_e2m1(codes >> 8), from_e2m1(codes >> 12)}};
}

/// For E8M0 and E4M3.
WARPFIT_PORTABLE float decode_scale(Type type, u8 code) {
  return type == Type::e8m0 ? from_e8m0(code) : from_e4m3(code);
}

/// Without the global scale. It is 1 for a plain matrix, or past the row's end.
WARPFIT_PORTABLE float scale_at(const ScaledView& view, const Place& place) {
  if (view.scales.data == nullptr || place.count <= 0) return 1.0F;
  const i64 row = place.row >> view.row_shift;
  const i64 block = static_cast<u32>(place.column) >> view.column_shift;
  if (view.scales.type == Type::fp32) return read<float>(address_of<4>(view.scales, row, block));
  return decode_scale(view.scales.type, read<u8>(address_of<1>(view.scales, row, block)));
}

WARPFIT_PORTABLE float global_scale_of(const ScaledView& view) {
  return view.global_scale.data == nullptr ? 1.0F : read<float>(view.global_scale.data);
}

/// Without the global scale.
WARPFIT_PORTABLE Quad load_locally_scaled(const ScaledView& view, const Place& place) {
  return times(decode_values(view.values.type, fetch_values(view.values, place)), scale_at(view, place));
}

WARPFIT_PORTABLE Quad load(const ScaledView& view, const Place& place) {
  return times(load_locally_scaled(view, place), global_scale_of(view));
}

}  // namespace warpfit::kernels
