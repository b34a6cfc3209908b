#pragma once

#include "kernels/built_in/scaled.hpp"

// Rounding to MXFP8, MXFP4 and NVFP4. One thread takes a whole block, so the CPU runs the same code.
namespace warpfit::kernels {

/// The values that share a scale of this type.
constexpr int microblock_size(Type scales) { return scales == Type::e8m0 ? 32 : 16; }

template <Type Values, Type Scales>
struct Microblock {
  static constexpr Type kScales = Scales;
  static constexpr int kSize = microblock_size(Scales);
  static constexpr int kCodeBits = Values == Type::e4m3 ? 8 : 4;
  static constexpr int kWords = kSize * kCodeBits / 32;

  float at[kSize];

  /// Of a plain matrix, with zeros past the row's `end`.
  WARPFIT_PORTABLE void load(const TypedView& view, i64 row, i64 column, i64 end) {
    if (view.type == Type::fp32) return load_as<Type::fp32, u32>(view, row, column, end);
    if (view.type == Type::fp16) return load_as<Type::fp16, u16>(view, row, column, end);
    load_as<Type::bf16, u16>(view, row, column, end);
  }

  /// The scale that takes the largest magnitude to the format's. FP4 has no NaN, so the scale stands for a block that
  /// holds NaN or infinity.
  [[nodiscard]] WARPFIT_PORTABLE float exact_scale() const {
    u32 amax = bits_of(kSmallestAmax);
    WARPFIT_UNROLL
    for (const float value : at) amax = bits_of(fabsf(value)) > amax ? bits_of(fabsf(value)) : amax;
    return float_from_bits(amax < kInfinityBits ? amax : kMagnitudeBits) / (Values == Type::e4m3 ? kE4m3Max : kE2m1Max);
  }

  [[nodiscard]] WARPFIT_PORTABLE u8 scale_code(float global_scale) const {
    const float scale = exact_scale();
    if constexpr (Scales == Type::e8m0) return is_nan(scale) ? 255 : static_cast<u8>(to_e8m0(scale));
    return static_cast<u8>(to_e4m3(scale / global_scale));
  }

  /// The codes are zeros under a scale that is 0 or NaN.
  WARPFIT_PORTABLE void encode(float scale, u32 (&words)[kWords]) const {
    const float inverse = 1.0F / scale;
    for (u32& word : words) word = 0;
    if (!(scale > 0)) return;
    WARPFIT_UNROLL
    for (int i = 0; i < kSize; ++i) words[i * kCodeBits / 32] |= code_of(at[i] * inverse) << (i * kCodeBits % 32);
  }

  /// The scale for `quantize_input`. A global scale would take a pass over all rows, so an E4M3 scale keeps its
  /// precision but has any exponent, as if the best power of two multiplied it.
  [[nodiscard]] WARPFIT_PORTABLE float input_scale() const {
    if constexpr (Scales == Type::e8m0) return from_e8m0(scale_code(1));
    const float scale = exact_scale();
    return is_nan(scale) ? scale : float_from_bits(shift_to_nearest_even(bits_of(scale), 20) << 20);
  }

  /// Rounds the values to the format, and decodes them.
  WARPFIT_PORTABLE void round_through() {
    const float scale = input_scale();
    const float inverse = 1.0F / scale;
    WARPFIT_UNROLL
    for (float& value : at) {
      const u32 code = code_of(value * inverse);
      value = (Values == Type::e4m3 ? from_e4m3(code) : from_e2m1(code)) * scale;
    }
  }

 private:
  static WARPFIT_PORTABLE u32 code_of(float value) {
    return Values == Type::e4m3 ? number_to_e4m3(value) : to_e2m1(value);
  }

  template <Type T, class Element>
  WARPFIT_PORTABLE void load_as(const TypedView& view, i64 row, i64 column, i64 end) {
    constexpr int kPerVector = kVectorBytes / kBytes<T>;
    const auto widen = [](u32 bits) {
      return T == Type::fp32 ? float_from_bits(bits) : (T == Type::fp16 ? from_fp16(bits) : from_bf16(bits));
    };
    const char* address = address_of<kBytes<T>>(view, row, column);
    const auto count = static_cast<int>(end - column);
    if (count >= kSize && view.column_stride == 1 && reinterpret_cast<u64>(address) % kVectorBytes == 0) {
      WARPFIT_UNROLL
      for (int first = 0; first < kSize; first += kPerVector, address += kVectorBytes) {
        const RawQuad raw = fetch_packed<4>(address);
        WARPFIT_UNROLL
        for (int i = 0; i < kPerVector; ++i)
          at[first + i] = widen(raw.word[i * kBytes<T> / 4] >> (i * kBytes<T> % 4 * 8));
      }
      return;
    }
    WARPFIT_UNROLL
    for (int i = 0; i < kSize; ++i, address += view.column_stride * kBytes<T>) {
      at[i] = widen(i < count ? read<Element>(address) : 0);
    }
  }
};

using Mxfp8Block = Microblock<Type::e4m3, Type::e8m0>;
using Mxfp4Block = Microblock<Type::e2m1x2, Type::e8m0>;
using Nvfp4Block = Microblock<Type::e2m1x2, Type::e4m3>;

/// Calls `visit` with a block of the format that has these types.
template <class Visit>
WARPFIT_PORTABLE void with_microblock(Type values, Type scales, const Visit& visit) {
  if (scales != Type::e8m0) return visit(Nvfp4Block{});
  if (values == Type::e4m3) return visit(Mxfp8Block{});
  visit(Mxfp4Block{});
}

/// What `quantize_input` makes of `count` values of a row, from the start of a block.
WARPFIT_PORTABLE void round_through(Type values, Type scales, float* line, i64 count) {
  with_microblock(values, scales, [&](auto block) {
    for (i64 first = 0; first < count; first += block.kSize) {
      block.load({line, 0, 1, Type::fp32}, 0, first, count);
      block.round_through();
      for (int i = 0; i < block.kSize && first + i < count; ++i) line[first + i] = block.at[i];
    }
  });
}

}  // namespace warpfit::kernels
