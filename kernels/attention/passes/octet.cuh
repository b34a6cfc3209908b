#pragma once

#include "kernels/attention/passes/params.hpp"
#include "kernels/built_in/quad.hpp"
#include "kernels/ptx/convert.cuh"
#include "kernels/ptx/grid.cuh"

// Eight neighbouring columns of a grid, as floats.
namespace warpfit::kernels {

struct Octet {
  float at[kOctet];
};

struct OctetPlace {
  i64 batch;
  i64 head;
  i64 row;
  int column;

  __device__ __forceinline__ static OctetPlace at(const Extent& extent, u64 index) {
    const u64 line = index / extent.octets;
    const u64 plane = line / extent.rows;
    const u64 batch = plane / extent.heads;
    return {static_cast<i64>(batch), static_cast<i64>(plane - (batch * extent.heads)),
            static_cast<i64>(line - (plane * extent.rows)), static_cast<int>(index - (line * extent.octets)) * kOctet};
  }

  [[nodiscard]] __device__ __forceinline__ i64 row_in(const Grid& grid) const { return grid.offset(batch, head, row); }
};

__device__ __forceinline__ u64 index_in_pass() { return (u64{blockIdx.x} * kPassThreads) + threadIdx.x; }

/// A pass holds few resources and ends soon, so the next kernel may set itself up meanwhile.
template <Features F>
__device__ __forceinline__ void take_turn() {
  wait_for_previous_kernel<F.dependent_launch>();
  let_next_kernel_start<F.dependent_launch>();
}

/// The row of `grid` that starts `offset` elements in.
__device__ __forceinline__ TypedView row_at(const Grid& grid, i64 offset) {
  return {static_cast<u8*>(grid.data) + (offset * bytes_of(grid.type)), 0, grid.strides[3], grid.type};
}

/// Columns from `columns` on read as zeros.
template <Access A>
__device__ __forceinline__ Octet load_octet(const Grid& grid, i64 row, int column, int columns) {
  RawQuad raw[2]{};
  if constexpr (!A.vectors) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      raw[half] = fetch(row_at(grid, row), place_at(0, column + (half * kQuad), columns));
  } else if (column < columns) {
    const void* address = static_cast<const u8*>(grid.data) + ((row + column) * kBytes<A.type>);
    if constexpr (A.type == Type::fp32) {
      raw[0] = fetch_packed<4>(address);
      raw[1] = fetch_packed<4>(static_cast<const uint4*>(address) + 1);
    } else if constexpr (A.type == Type::e4m3) {
      const auto words = read<uint2>(address);
      raw[0] = {{words.x}};
      raw[1] = {{words.y}};
    } else {
      const auto words = read<uint4>(address);
      raw[0] = {{words.x, words.y}};
      raw[1] = {{words.z, words.w}};
    }
  }
  const Quad low = decode(A.vectors ? A.type : grid.type, raw[0]);
  const Quad high = decode(A.vectors ? A.type : grid.type, raw[1]);
  return {{low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]}};
}

/// `column` is below `columns`. E4M3 needs `A.vectors`.
template <Features F, Access A>
__device__ __forceinline__ void store_octet(const Grid& grid, i64 row, int column, int columns, const Octet& octet) {
  const float* x = octet.at;
  void* address = static_cast<u8*>(grid.data) + ((row + column) * kBytes<A.type>);
  if constexpr (!A.vectors) {
    store_floats(row_at(grid, row), place_at(0, column, columns), {{x[0], x[1], x[2], x[3]}});
    store_floats(row_at(grid, row), place_at(0, column + kQuad, columns), {{x[4], x[5], x[6], x[7]}});
  } else if constexpr (A.type == Type::fp32) {
    write(address, float4{x[0], x[1], x[2], x[3]});
    write(static_cast<float4*>(address) + 1, float4{x[4], x[5], x[6], x[7]});
  } else if constexpr (A.type == Type::e4m3) {
    const auto word = [&](int i) {
      return to_e4m3(x[i]) | (to_e4m3(x[i + 1]) << 8) | (to_e4m3(x[i + 2]) << 16) | (to_e4m3(x[i + 3]) << 24);
    };
    write(address, uint2{word(0), word(4)});
  } else {
    const auto word = [&](int i) {
      if constexpr (A.type == Type::bf16 && !F.bf16_tensor_cores) {
        return to_bf16(x[i]) | (to_bf16(x[i + 1]) << 16);
      } else {
        return narrow_pair<A.type, F.bf16_tensor_cores>(x[i], x[i + 1]);
      }
    };
    write(address, uint4{word(0), word(2), word(4), word(6)});
  }
}

}  // namespace warpfit::kernels
