#pragma once

#include "kernels/built_in/microscaled.hpp"
#include "kernels/prepare/stack.cuh"
#include "kernels/ptx/convert.cuh"

// Passes between the microscaled formats and plain rows. Rows are written in whole, aligned vectors of 16 bytes.
namespace warpfit::kernels {

template <Features F, Type To>
__device__ __forceinline__ void store_eight(const WidenParams& p, int matrix, u32 row, u32 column,
                                            const float* values) {
  if (column >= p.stored_columns) return;
  const i64 offset = (matrix * p.destination.group_stride) + (row * p.destination.row_stride) + column;
  auto* address = reinterpret_cast<uint4*>(static_cast<u8*>(p.destination.data) + (offset * kBytes<To>));
  u32 words[2 * kBytes<To>];
#pragma unroll
  for (int i = 0; i < 2 * kBytes<To>; ++i) {
    if constexpr (To == Type::fp32) {
      words[i] = bits_of(values[i]);
    } else if constexpr (To == Type::bf16 && !F.bf16_tensor_cores) {
      words[i] = to_bf16(values[2 * i]) | (to_bf16(values[(2 * i) + 1]) << 16);
    } else {
      words[i] = narrow_pair<To, F.bf16_tensor_cores>(values[2 * i], values[(2 * i) + 1]);
    }
  }
#pragma unroll
  for (int i = 0; i < kBytes<To> / 2; ++i) {
    address[i] = {words[4 * i], words[(4 * i) + 1], words[(4 * i) + 2], words[(4 * i) + 3]};
  }
}

/// Multiplies values by their scales. `Aligned` promises rows whose start and length allow 8 values an access.
template <Features F, Type Values, Type Scales, Type To, bool Aligned>
class DecodeRows {
 public:
  __device__ __forceinline__ static void run(const WidenParams& p) {
    for_each_piece<F.dependent_launch>(p.stack, p.pieces_per_row, [&](int matrix, u32 rows, u32 index) {
      const u32 row = index / p.pieces_per_row;
      const u32 column = index % p.pieces_per_row * kDecodedPerThread;
      if (row >= rows) return;
      const ScaledView line = row_of(in_group(with_known_types(p.source), matrix), row);
      RawQuad raw[2];
      fetch_eight(line.values, column, p.columns, raw);
      const float scale = scale_at(line, {0, column, kQuad});
      const float global_scale = global_scale_of(line);
      float values[kDecodedPerThread];
#pragma unroll
      for (int i = 0; i < kDecodedPerThread; ++i) {
        const float value = decode_values(Values, raw[i / kQuad]).at[i % kQuad] * scale * global_scale;
        values[i] = Aligned || column + i < p.columns ? value : 0.0F;
      }
      store_eight<F, To>(p, matrix, row, column, values);
    });
  }

 private:
  __device__ __forceinline__ static ScaledView with_known_types(ScaledView view) {
    view.values.type = Values;
    view.scales.type = Scales;
    view.global_scale.type = Type::fp32;
    return view;
  }

  __device__ __forceinline__ static void fetch_eight(const TypedView& line, u32 column, int end, RawQuad (&raw)[2]) {
    const u8* start = static_cast<const u8*>(line.data);
    if constexpr (!Aligned) {
      raw[0] = fetch_values(line, place_at(0, column, end));
      raw[1] = fetch_values(line, place_at(0, column + kQuad, end));
    } else if constexpr (Values == Type::e4m3) {
      const auto codes = read<uint2>(start + column);
      raw[0] = {{codes.x}};
      raw[1] = {{codes.y}};
    } else {
      const u32 codes = read<u32>(start + (column / 2));
      raw[0] = {{codes}};
      raw[1] = {{codes >> 16}};
    }
  }
};

/// Rounds plain rows to a microscaled format, and writes what they then stand for.
template <Features F, Type From, Type Values, Type Scales, Type To>
struct RoundThrough {
  __device__ __forceinline__ static void run(const WidenParams& p) {
    for_each_piece<F.dependent_launch>(p.stack, p.pieces_per_row, [&](int matrix, u32 rows, u32 index) {
      Microblock<Values, Scales> block;
      const u32 row = index / p.pieces_per_row;
      const u32 column = index % p.pieces_per_row * block.kSize;
      if (row >= rows) return;
      TypedView x = p.source.values;
      x.type = From;
      block.load(in_group(x, matrix), row, column, p.columns);
      block.round_through();
#pragma unroll
      for (float& value : block.at) {
        // The largest fp16 values round up to 2^16.
        constexpr float kFp16Max = 65504.0F;
        if (To == Type::fp16 && fabsf(value) > kFp16Max) value = copysignf(kFp16Max, value);
      }
#pragma unroll
      for (int i = 0; i < block.kSize; i += kDecodedPerThread)
        store_eight<F, To>(p, matrix, row, column + i, &block.at[i]);
    });
  }
};

}  // namespace warpfit::kernels
