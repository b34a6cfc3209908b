#pragma once

// Each is a function of that name in arithmetic.hpp, grouped by the types it takes and gives.
// clang-format off
#define WARPFIT_EXPR_REAL_UNARY(X) \
  X(floor) X(ceil) X(trunc) X(rint) X(exp) X(exp2) X(expm1) X(log) X(log2) X(log1p) X(sqrt) X(sin) X(cos) X(atan) \
  X(tanh) X(erf) X(sigmoid) X(detach)
#define WARPFIT_EXPR_UNARY(X) X(negate) X(absolute)
#define WARPFIT_EXPR_BINARY(X) \
  X(add) X(subtract) X(multiply) X(quotient) X(floor_divide) X(modulo) X(trunc_modulo) X(power) X(minimum) X(maximum)
#define WARPFIT_EXPR_BITWISE(X) X(bit_and) X(bit_or) X(bit_xor) X(shift_left) X(shift_right)
#define WARPFIT_EXPR_COMPARISONS(X) X(less) X(less_equal) X(greater) X(greater_equal) X(equal)
#define WARPFIT_EXPR_CALLS(X) \
  WARPFIT_EXPR_REAL_UNARY(X) WARPFIT_EXPR_UNARY(X) WARPFIT_EXPR_BINARY(X) WARPFIT_EXPR_BITWISE(X) \
  WARPFIT_EXPR_COMPARISONS(X) X(to_real) X(to_integer) X(widen) X(where)
// clang-format on

namespace warpfit::expr {

enum class Op : unsigned char {
  score,
  batch,
  head,
  query,
  key,
  constant,  ///< `bits` holds the value.
  scalar,    ///< The one at `slot`.
  index,     ///< Its operand, wrapped and clamped to axis `bits` of tensor `slot`.
  load,      ///< From tensor `slot`. Each operand is an `index`.
#define WARPFIT_EXPR_ENUMERATOR(name) name,
  WARPFIT_EXPR_CALLS(WARPFIT_EXPR_ENUMERATOR)
#undef WARPFIT_EXPR_ENUMERATOR
};

constexpr bool is_comparison(Op op) { return op >= Op::less && op <= Op::equal; }

}  // namespace warpfit::expr
