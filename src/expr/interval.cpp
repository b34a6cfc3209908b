#include "expr/interval.hpp"

#include <algorithm>

#include "expr/elements.hpp"
#include "expr/ranges.hpp"
#include "kernels/expr/arithmetic.hpp"

namespace warpfit::expr {
namespace {

using math::Int;

constexpr Integers kEither{0, 1};

template <class T>
Range<T> hull(Range<T> a, Range<T> b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

template <class T>
Range<T> point(T value) {
  return math::is_nan(value) ? Range<T>() : Range<T>{value, value};
}

template <class T>
Integers compared(Op op, Range<T> a, Range<T> b) {
  if (a.is_unknown() || b.is_unknown()) return kEither;
  const auto verdict = [](bool always, bool ever) { return Integers{always ? 1 : 0, ever ? 1 : 0}; };
  if (op == Op::greater || op == Op::greater_equal) std::swap(a, b);
  if (op == Op::less || op == Op::greater) return verdict(a.high < b.low, a.low < b.high);
  if (op != Op::equal) return verdict(a.high <= b.low, a.low <= b.high);
  return verdict(a.is_point() && b.is_point() && a.low == b.low, a.low <= b.high && b.low <= a.high);
}

Integers clamped(Integers index, Int size) {
  if (index.low < 0 && index.high >= 0) return {0, size - 1};
  return {math::clamp_index(index.low, size), math::clamp_index(index.high, size)};
}

/// The range of the elements in the box that a load's indices span.
template <class T>
Range<T> scanned(const Array& array, const Node& load, std::span<const Interval> intervals) {
  std::array<Integers, kMaxIndices> box{};
  std::array<Int, kMaxIndices> at{};
  Int count = 1;
  Int offset = 0;
  for (int axis = 0; axis < load.arity; ++axis) {
    box[axis] = intervals[load.operands[axis]].integer;
    at[axis] = box[axis].low;
    offset += at[axis] * array.strides[axis];
    count *= std::min<Int>(box[axis].high - box[axis].low, kMaxScanned) + 1;
    if (count > kMaxScanned) return load.type == Type::boolean ? Range<T>{0, 1} : Range<T>();
  }
  Range<T> range = point(element_at<T>(array, offset));
  while (--count > 0) {
    int axis = load.arity - 1;
    for (; at[axis] == box[axis].high; --axis) {
      offset -= (at[axis] - box[axis].low) * array.strides[axis];
      at[axis] = box[axis].low;
    }
    ++at[axis];
    offset += array.strides[axis];
    range = hull(range, point(element_at<T>(array, offset)));
  }
  return range;
}

Interval known(std::int64_t bits) { return {point<Int>(bits), point(static_cast<float>(std::bit_cast<double>(bits)))}; }

Interval computed(const Node& node, Type operand_type, std::span<const Interval> intervals) {
  const Interval& a = intervals[node.operands[0]];
  const Interval& b = node.arity > 1 ? intervals[node.operands[1]] : a;
  if (node.op == Op::where) {
    const Interval& c = intervals[node.operands[2]];
    if (a.integer.is_point()) return a.integer.low != 0 ? b : c;
    return {hull(b.integer, c.integer), hull(b.real, c.real)};
  }
  if (node.op == Op::widen) return a;
  if (node.op == Op::to_real) return {.real = {math::to_real(a.integer.low), math::to_real(a.integer.high)}};
  if (node.op == Op::to_integer) return {{math::to_integer(a.real.low), math::to_integer(a.real.high)}};
  if (is_comparison(node.op)) {
    return {operand_type == Type::real ? compared(node.op, a.real, b.real) : compared(node.op, a.integer, b.integer)};
  }
  if (node.type == Type::real) return {.real = range_of(node.op, a.real, b.real)};
  return {range_of(node.op, a.integer, b.integer)};
}

}  // namespace

void analyse(std::span<const Node> nodes, std::span<const Array> tensors, std::span<const Scalar> scalars,
             const Tile& tile, std::span<Interval> intervals) {
  const std::array<Integers, 5> inputs{Integers(), point<Int>(tile.batch), point<Int>(tile.head),
                                       Integers{tile.first_query, tile.end_query - 1},
                                       Integers{tile.first_key, tile.end_key - 1}};
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    Interval& out = intervals[id];
    if (node.op <= Op::key) {
      out = {inputs[static_cast<std::size_t>(node.op)]};
    } else if (node.op == Op::constant || node.op == Op::scalar) {
      out = known(node.op == Op::scalar ? bits_of(scalars[node.slot]) : node.bits);
    } else if (node.op == Op::index) {
      out = {clamped(intervals[node.operands[0]].integer, tensors[node.slot].shape[node.bits])};
    } else if (node.op == Op::load && node.type == Type::real) {
      out = {.real = scanned<float>(tensors[node.slot], node, intervals)};
    } else if (node.op == Op::load) {
      out = {scanned<Int>(tensors[node.slot], node, intervals)};
    } else {
      out = computed(node, nodes[node.operands[0]].type, intervals);
    }
  }
}

}  // namespace warpfit::expr
