#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "expr/graph.hpp"
#include "warpfit/error.hpp"

namespace warpfit::expr {
namespace {

Expr finish(Term term) {
  for (const Expr& operand : term.operands) term.depth = std::max(term.depth, operand.term().depth + 1);
  if (term.depth > kMaxDepth) {
    throw Error(ErrorKind::bad_value, fmt::format("the expression is nested more than {} deep", kMaxDepth));
  }
  term.node.arity = static_cast<int>(term.operands.size());
  return Expr(std::make_shared<const Term>(std::move(term)));
}

Expr make(Op op, Type type, std::vector<Expr> operands = {}) {
  return finish({.node = {.op = op, .type = type}, .operands = std::move(operands)});
}

/// To `type` or, if that is narrower, as it is.
Expr promote(const Expr& a, Type type) {
  if (a.type() >= type) return a;
  const Expr integer = a.type() == Type::boolean ? make(Op::widen, Type::integer, {a}) : a;
  return type == Type::real ? make(Op::to_real, type, {integer}) : integer;
}

Type common(const Expr& a, const Expr& b, Type least = Type::boolean) { return std::max({a.type(), b.type(), least}); }

Expr binary(Op op, const Expr& a, const Expr& b, Type least = Type::integer) {
  const Type type = common(a, b, least);
  return make(op, type, {promote(a, type), promote(b, type)});
}

/// For booleans, torch's sum is "or" and its product is "and".
Expr binary_or_logic(Op op, Op logic, const Expr& a, const Expr& b) {
  return binary(common(a, b) == Type::boolean ? logic : op, a, b, Type::boolean);
}

Expr bitwise(Op op, std::string_view symbol, const Expr& a, const Expr& b, Type least = Type::boolean) {
  if (common(a, b) == Type::real) {
    throw Error(ErrorKind::bad_type, fmt::format("{} has a float operand; expected booleans or integers", symbol));
  }
  return binary(op, a, b, least);
}

Expr compare(Op op, const Expr& a, const Expr& b) {
  const Type type = common(a, b, Type::integer);
  return make(op, Type::boolean, {promote(a, type), promote(b, type)});
}

Expr real_function(Op op, const Expr& a) { return make(op, Type::real, {promote(a, Type::real)}); }
Expr on_reals_only(Op op, const Expr& a) { return a.type() == Type::real ? real_function(op, a) : a; }

Expr truth(const Expr& a) { return a.type() == Type::boolean ? a : ~compare(Op::equal, a, 0); }

void refuse_booleans(const Expr& a, const Expr& b) {
  if (common(a, b) == Type::boolean) {
    throw Error(ErrorKind::bad_type, "- has only boolean operands; expected a number (~ inverts a mask)");
  }
}

}  // namespace

Expr::Expr(Scalar constant)
    : term_(std::make_shared<const Term>(Term{.node = {.type = type_of(constant), .bits = bits_of(constant)}})) {}

Type Expr::type() const { return term_->node.type; }

Expr score() { return make(Op::score, Type::real); }
Expr batch() { return make(Op::batch, Type::integer); }
Expr head() { return make(Op::head, Type::integer); }
Expr query() { return make(Op::query, Type::integer); }
Expr key() { return make(Op::key, Type::integer); }
Expr scalar(Scalar value) { return finish({.node = {.op = Op::scalar, .type = type_of(value)}, .value = value}); }

Captured::Captured(const Array& array) : array_(std::make_shared<const Array>(array)) { check_array(array); }

Expr Captured::at(std::span<const Expr> indices) const {
  if (std::cmp_not_equal(indices.size(), array_->rank)) {
    throw Error(ErrorKind::bad_value, fmt::format("a captured tensor of rank {} has {} indices; expected one per axis",
                                                  array_->rank, indices.size()));
  }
  Term load{.node = {.op = Op::load, .type = type_of(array_->element)}, .array = array_};
  for (int axis = 0; axis < array_->rank; ++axis) {
    if (indices[axis].type() != Type::integer) {
      throw Error(ErrorKind::bad_type, fmt::format("index {} of a captured tensor is {}; expected an integer", axis,
                                                   name_of(indices[axis].type())));
    }
    load.operands.push_back(finish({.node = {.op = Op::index, .type = Type::integer, .bits = axis},
                                    .operands = {indices[axis]},
                                    .array = array_}));
  }
  return finish(std::move(load));
}

Expr operator+(const Expr& a, const Expr& b) { return binary_or_logic(Op::add, Op::bit_or, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return binary_or_logic(Op::multiply, Op::bit_and, a, b); }
Expr minimum(const Expr& a, const Expr& b) { return binary_or_logic(Op::minimum, Op::bit_and, a, b); }
Expr maximum(const Expr& a, const Expr& b) { return binary_or_logic(Op::maximum, Op::bit_or, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return binary(Op::quotient, a, b, Type::real); }
Expr operator%(const Expr& a, const Expr& b) { return binary(Op::modulo, a, b); }
Expr floor_divide(const Expr& a, const Expr& b) { return binary(Op::floor_divide, a, b); }
Expr trunc_divide(const Expr& a, const Expr& b) { return trunc(binary(Op::quotient, a, b)); }
Expr fmod(const Expr& a, const Expr& b) { return binary(Op::trunc_modulo, a, b); }
Expr pow(const Expr& a, const Expr& b) { return binary(Op::power, a, b); }
Expr abs(const Expr& a) { return a.type() == Type::boolean ? a : make(Op::absolute, a.type(), {a}); }

Expr operator-(const Expr& a, const Expr& b) {
  refuse_booleans(a, b);
  return binary(Op::subtract, a, b);
}

Expr operator-(const Expr& a) {
  refuse_booleans(a, a);
  return make(Op::negate, a.type(), {a});
}

Expr operator<(const Expr& a, const Expr& b) { return compare(Op::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return compare(Op::less_equal, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return compare(Op::greater, a, b); }
Expr operator>=(const Expr& a, const Expr& b) { return compare(Op::greater_equal, a, b); }
Expr operator==(const Expr& a, const Expr& b) { return compare(Op::equal, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return ~compare(Op::equal, a, b); }

Expr operator&&(const Expr& a, const Expr& b) { return truth(a) & truth(b); }
Expr operator||(const Expr& a, const Expr& b) { return truth(a) | truth(b); }
Expr operator!(const Expr& a) { return ~truth(a); }
Expr operator&(const Expr& a, const Expr& b) { return bitwise(Op::bit_and, "&", a, b); }
Expr operator|(const Expr& a, const Expr& b) { return bitwise(Op::bit_or, "|", a, b); }
Expr operator^(const Expr& a, const Expr& b) { return bitwise(Op::bit_xor, "^", a, b); }
Expr operator<<(const Expr& a, const Expr& b) { return bitwise(Op::shift_left, "<<", a, b, Type::integer); }
Expr operator>>(const Expr& a, const Expr& b) { return bitwise(Op::shift_right, ">>", a, b, Type::integer); }
Expr operator~(const Expr& a) {
  return bitwise(Op::bit_xor, "~", a, a.type() == Type::boolean ? Expr(true) : Expr(-1));
}

Expr where(const Expr& condition, const Expr& a, const Expr& b) {
  if (condition.type() != Type::boolean) {
    throw Error(ErrorKind::bad_type,
                fmt::format("the condition of where is {}; expected a boolean", name_of(condition.type())));
  }
  const Type type = common(a, b);
  return make(Op::where, type, {condition, promote(a, type), promote(b, type)});
}

// Not `minimum` and `maximum`, which would halve the gradient at the bounds.
Expr clamp_min(const Expr& a, const Expr& low) {
  return common(a, low) == Type::real ? where(a < low, low, a) : maximum(a, low);
}
Expr clamp_max(const Expr& a, const Expr& high) {
  return common(a, high) == Type::real ? where(a > high, high, a) : minimum(a, high);
}
Expr clamp(const Expr& a, const Expr& low, const Expr& high) { return clamp_max(clamp_min(a, low), high); }

Expr cast(const Expr& a, Type type) {
  if (type == Type::boolean) return truth(a);
  return type < a.type() ? make(Op::to_integer, type, {a}) : promote(a, type);
}

Expr detach(const Expr& a) { return on_reals_only(Op::detach, a); }
Expr floor(const Expr& a) { return on_reals_only(Op::floor, a); }
Expr ceil(const Expr& a) { return on_reals_only(Op::ceil, a); }
Expr trunc(const Expr& a) { return on_reals_only(Op::trunc, a); }
Expr round(const Expr& a) { return on_reals_only(Op::rint, a); }
Expr exp(const Expr& a) { return real_function(Op::exp, a); }
Expr exp2(const Expr& a) { return real_function(Op::exp2, a); }
Expr expm1(const Expr& a) { return real_function(Op::expm1, a); }
Expr log(const Expr& a) { return real_function(Op::log, a); }
Expr log2(const Expr& a) { return real_function(Op::log2, a); }
Expr log1p(const Expr& a) { return real_function(Op::log1p, a); }
Expr sqrt(const Expr& a) { return real_function(Op::sqrt, a); }
Expr sin(const Expr& a) { return real_function(Op::sin, a); }
Expr cos(const Expr& a) { return real_function(Op::cos, a); }
Expr atan(const Expr& a) { return real_function(Op::atan, a); }
Expr tanh(const Expr& a) { return real_function(Op::tanh, a); }
Expr erf(const Expr& a) { return real_function(Op::erf, a); }
Expr sigmoid(const Expr& a) { return real_function(Op::sigmoid, a); }

}  // namespace warpfit::expr
