#pragma once

#include "kernels/built_in/numbers.hpp"

// What each operation of a score or mask function means. The host and all device code compile this one text.
// An integer has 64 bits and wraps. `int` is for values that are known to fit, and so is never left to overflow.
namespace warpfit::expr::math {

#ifdef __CUDACC__
/// Never fused with a sum.
WARPFIT_PORTABLE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
#else
inline float rounded_product(float a, float b) { return a * b; }
using std::atan, std::ceil, std::cos, std::erf, std::exp, std::exp2, std::expm1, std::fabs, std::floor, std::fmod,
    std::log, std::log1p, std::log2, std::pow, std::rint, std::sin, std::sqrt, std::tanh, std::trunc;
#endif
using kernels::float_from_bits, kernels::from_bf16, kernels::from_fp16;

using Int = long long;
using Bits = unsigned long long;

template <class T>
inline constexpr bool kIsInteger = T{1} / T{2} == T{0};

// clang-format off
template <class T> WARPFIT_PORTABLE T add(T a, T b) { return a + b; }
template <class T> WARPFIT_PORTABLE T subtract(T a, T b) { return a - b; }
template <class T> WARPFIT_PORTABLE T multiply(T a, T b) { return a * b; }
template <class T> WARPFIT_PORTABLE T negate(T a) { return -a; }
WARPFIT_PORTABLE Int add(Int a, Int b) { return static_cast<Int>(static_cast<Bits>(a) + static_cast<Bits>(b)); }
WARPFIT_PORTABLE Int subtract(Int a, Int b) { return static_cast<Int>(static_cast<Bits>(a) - static_cast<Bits>(b)); }
WARPFIT_PORTABLE Int multiply(Int a, Int b) { return static_cast<Int>(static_cast<Bits>(a) * static_cast<Bits>(b)); }
WARPFIT_PORTABLE Int negate(Int a) { return subtract(Int{0}, a); }
template <class T> WARPFIT_PORTABLE T absolute(T a) {
  if constexpr (kIsInteger<T>) return a < 0 ? negate(a) : a;
  else return fabs(a);
}

template <class T> WARPFIT_PORTABLE T quotient(T a, T b) {
  if constexpr (kIsInteger<T>) return b == 0 ? 0 : b == -1 ? negate(a) : a / b;
  else return a / b;
}
template <class T> WARPFIT_PORTABLE T trunc_modulo(T a, T b) {
  if constexpr (kIsInteger<T>) return b == 0 || b == -1 ? 0 : a % b;
  else return fmod(a, b);
}
template <class T> WARPFIT_PORTABLE bool opposes(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }
template <class T> WARPFIT_PORTABLE T modulo(T a, T b) {
  const T rest = trunc_modulo(a, b);
  return opposes(rest, b) ? rest + b : rest;
}
template <class T> WARPFIT_PORTABLE T floor_divide(T a, T b) {
  const T rest = trunc_modulo(a, b);
  if constexpr (kIsInteger<T>) return quotient(a, b) - T(opposes(rest, b));
  else return b == 0 ? a / b : rint((a - rest) / b) - T(opposes(rest, b));
}

template <class T> WARPFIT_PORTABLE T power(T a, T b) { return pow(a, b); }
WARPFIT_PORTABLE Int power(Int a, Int b) {
  if (b == 2) return multiply(a, a);
  if (b < 0 && a != 1 && a != -1) return 0;
  Int result = 1;
  for (auto rest = static_cast<Bits>(b); rest != 0; rest >>= 1, a = multiply(a, a)) {
    if ((rest & 1) != 0) result = multiply(result, a);
  }
  return result;
}
template <class T> WARPFIT_PORTABLE bool is_nan(T a) { return a != a; }  // NOLINT(misc-redundant-expression)
template <class T> WARPFIT_PORTABLE T minimum(T a, T b) { return a < b || is_nan(a) ? a : b; }
template <class T> WARPFIT_PORTABLE T maximum(T a, T b) { return a > b || is_nan(a) ? a : b; }
template <class T> WARPFIT_PORTABLE T sigmoid(T a) { return 1 / (1 + exp(-a)); }
template <class T> WARPFIT_PORTABLE T detach(T a) { return a; }

template <class T> WARPFIT_PORTABLE T bit_and(T a, T b) { return a & b; }
template <class T> WARPFIT_PORTABLE T bit_or(T a, T b) { return a | b; }
template <class T> WARPFIT_PORTABLE T bit_xor(T a, T b) { return a ^ b; }
WARPFIT_PORTABLE Int shift_left(Int a, Int b) { return b < 0 || b > 63 ? 0 : static_cast<Int>(static_cast<Bits>(a) << b); }
WARPFIT_PORTABLE Int shift_right(Int a, Int b) { return a >> (b < 0 || b > 63 ? 63 : b); }

template <class T> WARPFIT_PORTABLE bool less(T a, T b) { return a < b; }
template <class T> WARPFIT_PORTABLE bool less_equal(T a, T b) { return a <= b; }
template <class T> WARPFIT_PORTABLE bool greater(T a, T b) { return a > b; }
template <class T> WARPFIT_PORTABLE bool greater_equal(T a, T b) { return a >= b; }
template <class T> WARPFIT_PORTABLE bool equal(T a, T b) { return a == b; }
template <class T> WARPFIT_PORTABLE T where(bool condition, T a, T b) { return condition ? a : b; }

WARPFIT_PORTABLE Int widen(bool a) { return a ? 1 : 0; }
template <class T = float> WARPFIT_PORTABLE T to_real(Int a) { return T(a); }
template <class T> WARPFIT_PORTABLE Int to_integer(T a) {
  const Int most = 0x7fffffffffffffff;
  return is_nan(a) ? 0 : a >= T(most) ? most : a <= -T(most) ? -most - 1 : Int(a);
}
WARPFIT_PORTABLE Int clamp_index(Int index, Int size) {
  return minimum(maximum(index < 0 ? index + size : index, Int{0}), size - 1);
}
// clang-format on

}  // namespace warpfit::expr::math
