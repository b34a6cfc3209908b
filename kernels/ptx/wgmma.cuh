#pragma once

#include "kernels/parts/types.hpp"

// What surrounds a wgmma. The instruction lists every accumulator register, so the host writes it for each width and
// passes it to the kernel as a type `Mma` with `run(d, a, b, accumulate)`; `a` is a descriptor or four registers.
//
// In `d`, a thread holds four values of each group j of 8 columns: d[4j + 2h + e] is row 16 warp + lane / 4 + 8h and
// column 8j + 2 (lane % 4) + e.
namespace warpfit::kernels {

/// Describes an operand in shared memory, in rows of 128 swizzled bytes.
class MatrixDescriptor {
 public:
  /// `box_bytes` lead from one 64 columns of a transposed operand to the next; other operands ignore them.
  __device__ __forceinline__ explicit MatrixDescriptor(u32 address, u32 box_bytes = 8192)
      : low_(((address & 0x3ffffU) >> 4) | ((box_bytes >> 4) << 16)) {}

  /// The same in one instruction, for a block that is in no cluster: its addresses have no upper bits to clear.
  __device__ __forceinline__ static MatrixDescriptor unclustered(u32 address, u32 box_bytes = 8192) {
    return MatrixDescriptor(0, box_bytes).advanced(address);
  }

  /// Only the low word changes, which keeps the arithmetic to one uniform add.
  [[nodiscard]] __device__ __forceinline__ MatrixDescriptor advanced(u32 bytes) const {
    MatrixDescriptor moved = *this;
    moved.low_ += bytes >> 4;
    return moved;
  }

  [[nodiscard]] __device__ __forceinline__ u64 at(u32 bytes) const {
    return (static_cast<u64>(kHigh) << 32) | advanced(bytes).low_;
  }

 private:
  /// The 128-byte swizzle, with 1024 bytes from one group of 8 rows to the next.
  static constexpr u32 kHigh = (1U << 30) | (1024U >> 4);
  u32 low_;
};

__device__ __forceinline__ void begin_mma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_mma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__device__ __forceinline__ void wait_for_mma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// These loops are indexed: a range would keep an object that holds the array out of registers.
// NOLINTBEGIN(modernize-loop-convert)

/// Stops the compiler from moving uses of these registers across a wgmma's start or wait.
template <int Count>
__device__ __forceinline__ void pin(float (&registers)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

template <int Count>
__device__ __forceinline__ void pin(u32 (&registers)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

template <class Element, int Outer, int Inner>
__device__ __forceinline__ void pin(Element (&registers)[Outer][Inner]) {
#pragma unroll
  for (int i = 0; i < Outer; ++i) pin(registers[i]);
}

template <class Element, int Count>
__device__ __forceinline__ void zero(Element (&registers)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) registers[i] = 0;
}

// NOLINTEND(modernize-loop-convert)

/// For sums that the first wgmma overwrites. Before CUDA 13, ptxas serialises every wgmma unless they have a value.
template <int Count>
__device__ __forceinline__ void declare_overwritten([[maybe_unused]] float (&sums)[Count]) {
#if __CUDACC_VER_MAJOR__ < 13
  zero(sums);
  pin(sums);
#endif
}

}  // namespace warpfit::kernels
