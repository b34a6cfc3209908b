#pragma once

#include "kernels/parts/types.hpp"

// Accesses to global memory that are predicated here, because the compiler would branch around each.
namespace warpfit::kernels {

enum class Reuse : u8 {
  by_this_sm,
  by_others,  ///< Passes L1 by.
  none,       ///< Also first to leave L2.
};

__device__ __forceinline__ uint4 load_vector(const void* address) {
  uint4 v{};
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address)
               : "memory");
  return v;
}

/// 16 bytes, or zeros.
template <Reuse R>
__device__ __forceinline__ uint4 load_vector_if(bool condition, const void* address) {
  uint4 v{};
#define WARPFIT_LOAD(hint)                                                                                   \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global" hint ".v4.u32 {%0, %1, %2, %3}, [%5]; }" \
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)                                                  \
               : "r"(static_cast<int>(condition)), "l"(address)                                              \
               : "memory")
  if constexpr (R == Reuse::by_this_sm) WARPFIT_LOAD("");
  if constexpr (R == Reuse::by_others) WARPFIT_LOAD(".L1::no_allocate");
  if constexpr (R == Reuse::none) WARPFIT_LOAD(".cs");
#undef WARPFIT_LOAD
  return v;
}

__device__ __forceinline__ void store_vector_if(bool condition, void* address, uint4 v) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p st.global.v4.u32 [%5], {%0, %1, %2, %3}; }" ::"r"(v.x),
               "r"(v.y), "r"(v.z), "r"(v.w), "r"(static_cast<int>(condition)), "l"(address)
               : "memory");
}

}  // namespace warpfit::kernels
