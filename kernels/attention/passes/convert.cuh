#pragma once

#include "kernels/attention/passes/octet.cuh"

namespace warpfit::kernels {

/// Copies a grid to another of any type and strides. With `Sums` it adds parts, in a fixed order.
template <Features F, Access From, Access To, bool Sums>
struct Convert {
  __device__ __forceinline__ static void run(const ConvertParams& p) {
    const u64 index = index_in_pass();
    const OctetPlace place = OctetPlace::at(p.extent, index);
    take_turn<F>();
    if (index >= p.extent.count) return;
    const Octet octet =
        Sums ? sum(p, place) : load_octet<From>(p.from, place.row_in(p.from), place.column, p.from_columns);
    store_octet<F, To>(p.to, place.row_in(p.to), place.column, p.to_columns, octet);
  }

 private:
  __device__ __forceinline__ static Octet sum(const ConvertParams& p, const OctetPlace& place) {
    Octet total{};
#pragma unroll 1
    for (int batch = 0; batch < p.batch_parts; ++batch) {
#pragma unroll 4
      for (int head = 0; head < p.head_parts; ++head) {
        const i64 row = p.from.offset(place.batch + batch, (place.head * p.head_parts) + head, place.row);
        const Octet part = load_octet<From>(p.from, row, place.column, place.column + kOctet);
#pragma unroll
        for (int i = 0; i < kOctet; ++i) total.at[i] += part.at[i];
      }
    }
    return total;
  }
};

}  // namespace warpfit::kernels
