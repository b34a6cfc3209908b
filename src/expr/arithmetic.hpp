#pragma once

#include <bit>
#include <cmath>
#include <string_view>

// What each operation means. The host compiles this text and generated CUDA source quotes it, so the two cannot differ.
#define WARPFIT_EXPR_COMPILE_AND_QUOTE(...) __VA_ARGS__ inline constexpr std::string_view kText = #__VA_ARGS__;

namespace warpfit::expr::math {

using std::atan, std::ceil, std::cos, std::erf, std::exp, std::exp2, std::expm1, std::fabs, std::floor, std::fmod,
    std::log, std::log1p, std::log2, std::pow, std::rint, std::sin, std::sqrt, std::tanh, std::trunc;

inline float as_float(unsigned bits) { return std::bit_cast<float>(bits); }

// clang-format off
WARPFIT_EXPR_COMPILE_AND_QUOTE(
using Int = long long;
using Bits = unsigned long long;

template <class T> inline T add(T a, T b) { return a + b; }
template <class T> inline T subtract(T a, T b) { return a - b; }
template <class T> inline T multiply(T a, T b) { return a * b; }
template <class T> inline T negate(T a) { return -a; }
template <class T> inline T absolute(T a) { return fabs(a); }
inline Int add(Int a, Int b) { return Int(Bits(a) + Bits(b)); }
inline Int subtract(Int a, Int b) { return Int(Bits(a) - Bits(b)); }
inline Int multiply(Int a, Int b) { return Int(Bits(a) * Bits(b)); }
inline Int negate(Int a) { return Int(0 - Bits(a)); }
inline Int absolute(Int a) { return a < 0 ? negate(a) : a; }

template <class T> inline T quotient(T a, T b) { return a / b; }
template <class T> inline T trunc_modulo(T a, T b) { return fmod(a, b); }
inline Int quotient(Int a, Int b) { return b == 0 ? 0 : b == -1 ? negate(a) : a / b; }
inline Int trunc_modulo(Int a, Int b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class T> inline bool opposes(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }
template <class T> inline T modulo(T a, T b) {
  const T rest = trunc_modulo(a, b);
  return opposes(rest, b) ? rest + b : rest;
}
template <class T> inline T floor_divide(T a, T b) {
  const T rest = fmod(a, b);
  return b == 0 ? a / b : rint((a - rest) / b) - T(opposes(rest, b));
}
inline Int floor_divide(Int a, Int b) { return quotient(a, b) - Int(opposes(trunc_modulo(a, b), b)); }

template <class T> inline T power(T a, T b) { return pow(a, b); }
inline Int power(Int a, Int b) {
  if (b < 0 && a != 1 && a != -1) return 0;
  Int result = 1;
  for (Bits rest = Bits(b); rest != 0; rest >>= 1, a = multiply(a, a)) {
    if ((rest & 1) != 0) result = multiply(result, a);
  }
  return result;
}
template <class T> inline bool is_nan(T a) { return a != a; }  // NOLINT(misc-redundant-expression)
template <class T> inline T minimum(T a, T b) { return a < b || is_nan(a) ? a : b; }
template <class T> inline T maximum(T a, T b) { return a > b || is_nan(a) ? a : b; }
template <class T> inline T sigmoid(T a) { return 1 / (1 + exp(-a)); }
template <class T> inline T detach(T a) { return a; }

template <class T> inline T bit_and(T a, T b) { return a & b; }
template <class T> inline T bit_or(T a, T b) { return a | b; }
template <class T> inline T bit_xor(T a, T b) { return a ^ b; }
inline Int shift_left(Int a, Int b) { return Bits(b) > 63 ? 0 : Int(Bits(a) << b); }
inline Int shift_right(Int a, Int b) { return a >> (Bits(b) > 63 ? 63 : b); }

template <class T> inline bool less(T a, T b) { return a < b; }
template <class T> inline bool less_equal(T a, T b) { return a <= b; }
template <class T> inline bool greater(T a, T b) { return a > b; }
template <class T> inline bool greater_equal(T a, T b) { return a >= b; }
template <class T> inline bool equal(T a, T b) { return a == b; }
template <class T> inline T where(bool condition, T a, T b) { return condition ? a : b; }

inline Int widen(bool a) { return Int(a); }
template <class T = float> inline T to_real(Int a) { return T(a); }
template <class T> inline Int to_integer(T a) {
  const Int most = 0x7fffffffffffffff;
  return is_nan(a) ? 0 : a >= T(most) ? most : a <= -T(most) ? -most - 1 : Int(a);
}
inline float from_bf16(unsigned bits) { return as_float(bits << 16); }
inline float from_fp16(unsigned bits) {
  const unsigned moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
  return (bits & 0x7c00) == 0x7c00 ? as_float(moved | 0x7f800000) : as_float(moved) * as_float(0x77800000);
}
inline Int clamp_index(Int index, Int size) {
  return minimum(maximum(index < 0 ? index + size : index, Int(0)), size - 1);
}
)
// clang-format on

}  // namespace warpfit::expr::math
