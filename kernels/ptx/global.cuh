#pragma once

#include "kernels/parts/types.hpp"

// Vectors of 1, 2 or 4 words in global memory. They are predicated here, because the compiler would branch around each.
namespace warpfit::kernels {

__device__ __forceinline__ uint4 load_vector(const void* address) {
  uint4 v{};
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address)
               : "memory");
  return v;
}

__device__ __forceinline__ u32 load_word_or_byte(int is_word, const void* address) {
  u32 bits = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u32 %0, [%2]; @!p ld.global.u8 %0, [%2]; }"
               : "=r"(bits)
               : "r"(is_word), "l"(address)
               : "memory");
  return bits;
}

#define WARPFIT_IF(condition, instruction) "{ .reg .pred p; setp.ne.b32 p, " condition ", 0; @p " instruction "; }"

/// Leaves `w` as it is otherwise. What is read `Once` is the first to leave the caches.
template <bool Once = false, int Words>
__device__ __forceinline__ void load_words_if(u32 (&w)[Words], bool condition, const void* address) {
  static_assert(!Once || Words == 4);
  const auto flag = static_cast<int>(condition);
  if constexpr (Once) {
    asm volatile(WARPFIT_IF("%4", "ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%5]")
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                 : "r"(flag), "l"(address)
                 : "memory");
  } else if constexpr (Words == 4) {
    asm volatile(WARPFIT_IF("%4", "ld.global.v4.u32 {%0, %1, %2, %3}, [%5]")
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                 : "r"(flag), "l"(address)
                 : "memory");
  } else if constexpr (Words == 2) {
    asm volatile(WARPFIT_IF("%2", "ld.global.v2.u32 {%0, %1}, [%3]")
                 : "+r"(w[0]), "+r"(w[1])
                 : "r"(flag), "l"(address)
                 : "memory");
  } else {
    asm volatile(WARPFIT_IF("%1", "ld.global.u32 %0, [%2]") : "+r"(w[0]) : "r"(flag), "l"(address) : "memory");
  }
}

/// One, two or four bytes, in a word's low end.
template <int Bytes>
__device__ __forceinline__ void load_bytes_if(u32& word, bool condition, const void* address) {
#define WARPFIT_LOAD(type)                                      \
  asm volatile(WARPFIT_IF("%1", "ld.global." type " %0, [%2]")  \
               : "+r"(word)                                     \
               : "r"(static_cast<int>(condition)), "l"(address) \
               : "memory")
  if constexpr (Bytes == 1) WARPFIT_LOAD("u8");
  if constexpr (Bytes == 2) WARPFIT_LOAD("u16");
  if constexpr (Bytes == 4) WARPFIT_LOAD("u32");
#undef WARPFIT_LOAD
}

__device__ __forceinline__ void add_atomically_if(bool condition, float* sum, float value) {
  asm volatile(WARPFIT_IF("%0", "red.global.add.f32 [%1], %2")::"r"(static_cast<int>(condition)), "l"(sum), "f"(value));
}

template <int Words>
__device__ __forceinline__ void store_words_if(bool condition, void* address, const u32 (&w)[Words]) {
  const auto flag = static_cast<int>(condition);
  if constexpr (Words == 4) {
    asm volatile(WARPFIT_IF("%0", "st.global.v4.u32 [%1], {%2, %3, %4, %5}")::"r"(flag), "l"(address), "r"(w[0]),
                 "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
  } else if constexpr (Words == 2) {
    asm volatile(WARPFIT_IF("%0", "st.global.v2.u32 [%1], {%2, %3}")::"r"(flag), "l"(address), "r"(w[0]), "r"(w[1])
                 : "memory");
  } else {
    asm volatile(WARPFIT_IF("%0", "st.global.u32 [%1], %2")::"r"(flag), "l"(address), "r"(w[0]) : "memory");
  }
}

#undef WARPFIT_IF

}  // namespace warpfit::kernels
