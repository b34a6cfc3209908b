#pragma once

#include <bit>
#include <cmath>
#include <string_view>

// What each operation means. The host compiles this text and generated CUDA source quotes it, so the two cannot differ.
#define WARPFIT_EXPR_COMPILE_AND_QUOTE(...) __VA_ARGS__ inline constexpr std::string_view kText = #__VA_ARGS__;
#define WARPFIT_EXPR_FN inline

namespace warpfit::expr::math {

using std::atan, std::ceil, std::cos, std::erf, std::exp, std::exp2, std::expm1, std::fabs, std::floor, std::fmod,
    std::log, std::log1p, std::log2, std::pow, std::rint, std::sin, std::sqrt, std::tanh, std::trunc;

inline float as_float(unsigned bits) { return std::bit_cast<float>(bits); }

// clang-format off
WARPFIT_EXPR_COMPILE_AND_QUOTE(
using Int = long long;
using Bits = unsigned long long;

template <class T> WARPFIT_EXPR_FN T add(T a, T b) { return a + b; }
template <class T> WARPFIT_EXPR_FN T subtract(T a, T b) { return a - b; }
template <class T> WARPFIT_EXPR_FN T multiply(T a, T b) { return a * b; }
template <class T> WARPFIT_EXPR_FN T negate(T a) { return -a; }
template <class T> WARPFIT_EXPR_FN T absolute(T a) { return fabs(a); }
WARPFIT_EXPR_FN Int add(Int a, Int b) { return Int(Bits(a) + Bits(b)); }
WARPFIT_EXPR_FN Int subtract(Int a, Int b) { return Int(Bits(a) - Bits(b)); }
WARPFIT_EXPR_FN Int multiply(Int a, Int b) { return Int(Bits(a) * Bits(b)); }
WARPFIT_EXPR_FN Int negate(Int a) { return Int(0 - Bits(a)); }
WARPFIT_EXPR_FN Int absolute(Int a) { return a < 0 ? negate(a) : a; }

template <class T> WARPFIT_EXPR_FN T quotient(T a, T b) { return a / b; }
template <class T> WARPFIT_EXPR_FN T trunc_modulo(T a, T b) { return fmod(a, b); }
WARPFIT_EXPR_FN Int quotient(Int a, Int b) { return b == 0 ? 0 : b == -1 ? negate(a) : a / b; }
WARPFIT_EXPR_FN Int trunc_modulo(Int a, Int b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class T> WARPFIT_EXPR_FN bool opposes(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }
template <class T> WARPFIT_EXPR_FN T modulo(T a, T b) {
  const T rest = trunc_modulo(a, b);
  return opposes(rest, b) ? rest + b : rest;
}
template <class T> WARPFIT_EXPR_FN T floor_divide(T a, T b) {
  const T rest = fmod(a, b);
  return b == 0 ? a / b : rint((a - rest) / b) - T(opposes(rest, b));
}
WARPFIT_EXPR_FN Int floor_divide(Int a, Int b) { return quotient(a, b) - Int(opposes(trunc_modulo(a, b), b)); }

template <class T> WARPFIT_EXPR_FN T power(T a, T b) { return pow(a, b); }
WARPFIT_EXPR_FN Int power(Int a, Int b) {
  if (b < 0 && a != 1 && a != -1) return 0;
  Int result = 1;
  for (Bits rest = Bits(b); rest != 0; rest >>= 1, a = multiply(a, a)) {
    if ((rest & 1) != 0) result = multiply(result, a);
  }
  return result;
}
template <class T> WARPFIT_EXPR_FN bool is_nan(T a) { return a != a; }  // NOLINT(misc-redundant-expression)
template <class T> WARPFIT_EXPR_FN T minimum(T a, T b) { return a < b || is_nan(a) ? a : b; }
template <class T> WARPFIT_EXPR_FN T maximum(T a, T b) { return a > b || is_nan(a) ? a : b; }
template <class T> WARPFIT_EXPR_FN T sigmoid(T a) { return 1 / (1 + exp(-a)); }
template <class T> WARPFIT_EXPR_FN T detach(T a) { return a; }

template <class T> WARPFIT_EXPR_FN T bit_and(T a, T b) { return a & b; }
template <class T> WARPFIT_EXPR_FN T bit_or(T a, T b) { return a | b; }
template <class T> WARPFIT_EXPR_FN T bit_xor(T a, T b) { return a ^ b; }
WARPFIT_EXPR_FN Int shift_left(Int a, Int b) { return Bits(b) > 63 ? 0 : Int(Bits(a) << b); }
WARPFIT_EXPR_FN Int shift_right(Int a, Int b) { return a >> (Bits(b) > 63 ? 63 : b); }

template <class T> WARPFIT_EXPR_FN bool less(T a, T b) { return a < b; }
template <class T> WARPFIT_EXPR_FN bool less_equal(T a, T b) { return a <= b; }
template <class T> WARPFIT_EXPR_FN bool greater(T a, T b) { return a > b; }
template <class T> WARPFIT_EXPR_FN bool greater_equal(T a, T b) { return a >= b; }
template <class T> WARPFIT_EXPR_FN bool equal(T a, T b) { return a == b; }
template <class T> WARPFIT_EXPR_FN T where(bool condition, T a, T b) { return condition ? a : b; }

WARPFIT_EXPR_FN Int widen(bool a) { return Int(a); }
template <class T = float> WARPFIT_EXPR_FN T to_real(Int a) { return T(a); }
template <class T> WARPFIT_EXPR_FN Int to_integer(T a) {
  const Int most = 0x7fffffffffffffff;
  return is_nan(a) ? 0 : a >= T(most) ? most : a <= -T(most) ? -most - 1 : Int(a);
}
WARPFIT_EXPR_FN float from_bf16(unsigned bits) { return as_float(bits << 16); }
WARPFIT_EXPR_FN float from_fp16(unsigned bits) {
  const unsigned moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
  return (bits & 0x7c00) == 0x7c00 ? as_float(moved | 0x7f800000) : as_float(moved) * as_float(0x77800000);
}
WARPFIT_EXPR_FN Int clamp_index(Int index, Int size) {
  return minimum(maximum(index < 0 ? index + size : index, Int(0)), size - 1);
}
)
// clang-format on

}  // namespace warpfit::expr::math
