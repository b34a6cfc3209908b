#pragma once

#include "kernels/built_in/quad.hpp"
#include "kernels/ptx/convert.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// `QuadAccess` for aligned rows of whole pieces. A view's type must be a constant once this is inlined.
template <Features F>
struct VectorAccess {
  static constexpr int kWidth = 8;
  struct Raw {
    u32 low[4];
    u32 high[4];  ///< Only of FP32.
  };
  struct Values {
    float at[kWidth];
  };

  __device__ __forceinline__ static u8* address(const TypedView& row, u32 column) {
    return static_cast<u8*>(row.data) + (i64{column} * bytes_of(row.type));
  }

  __device__ __forceinline__ static Raw fetch(const TypedView& row, u32 column, u32 end) {
    Raw raw{};
    load_words_if(raw.low, column < end, address(row, column));
    if (row.type == Type::fp32) load_words_if(raw.high, column < end, address(row, column) + kVectorBytes);
    return raw;
  }

  __device__ __forceinline__ static Values decode(Type type, const Raw& raw) {
    Values values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (type == Type::fp32) {
        values.at[i] = __uint_as_float(raw.low[i]);
        values.at[4 + i] = __uint_as_float(raw.high[i]);
      } else {
        const Pair pair = type == Type::bf16 ? widen_pair<Type::bf16>(raw.low[i]) : widen_pair<Type::fp16>(raw.low[i]);
        values.at[2 * i] = pair.low;
        values.at[(2 * i) + 1] = pair.high;
      }
    }
    return values;
  }

  __device__ __forceinline__ static Raw encode(Type type, const Values& values) {
    Raw raw{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      raw.low[i] = type == Type::fp32 ? bits_of(values.at[i]) : narrow(type, values.at[2 * i], values.at[(2 * i) + 1]);
      raw.high[i] = bits_of(values.at[4 + i]);
    }
    return raw;
  }

  __device__ __forceinline__ static void put(const TypedView& row, u32 column, u32 end, const Raw& raw) {
    store_words_if(column < end, address(row, column), raw.low);
    if (row.type == Type::fp32) store_words_if(column < end, address(row, column) + kVectorBytes, raw.high);
  }

  __device__ __forceinline__ static void store(const TypedView& row, u32 column, u32 end, const Values& values) {
    put(row, column, end, encode(row.type, values));
  }

  /// These kernels hold few resources and end soon, so the next one may set itself up meanwhile.
  __device__ __forceinline__ static void take_turn() {
    wait_for_previous_kernel<F.dependent_launch>();
    let_next_kernel_start<F.dependent_launch>();
  }

 private:
  __device__ __forceinline__ static u32 narrow(Type type, float low, float high) {
    if (type == Type::fp16) return narrow_pair<Type::fp16, F.bf16_tensor_cores>(low, high);
    if constexpr (F.bf16_tensor_cores) {
      return narrow_pair<Type::bf16>(low, high);
    } else {
      return to_bf16(low) | (to_bf16(high) << 16);
    }
  }
};

}  // namespace warpfit::kernels
