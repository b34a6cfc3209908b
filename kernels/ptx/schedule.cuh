#pragma once

#include "kernels/parts/types.hpp"

// Limits on how far the compiler moves work. It moves it until the registers are full, and then a little further.
namespace warpfit::kernels {

/// Keeps what is worked out from `value` inside the loop that it is in. Hoisted, it would be spilled.
__device__ __forceinline__ i64 afresh(i64 value) {
  asm volatile("" : "+l"(value));
  return value;
}

/// Nothing is scheduled across this. It is a loop that is never entered, since no grid has a second axis of 0.
__device__ __forceinline__ void end_schedule() {
  asm volatile(
      "{ .reg .pred p; .reg .b32 n; mov.u32 n, %%nctaid.y; setp.eq.u32 p, n, %0;\n"
      "AGAIN: @!p bra.uni OUT; nanosleep.u32 0; bra.uni AGAIN; OUT: }" ::"n"(0)
      : "memory");
}

}  // namespace warpfit::kernels
