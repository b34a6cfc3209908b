#include "expr/interval.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "expr/elements.hpp"
#include "kernels/expr/narrow.hpp"

namespace warpfit::expr {
namespace {

using math::Int, math::Integers, math::point, math::Range;

template <class T>
constexpr Integers kRangeOf{std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};

Interval any_element(Element element) {
  constexpr std::array kNarrow{kRangeOf<bool>, kRangeOf<std::uint8_t>, kRangeOf<std::int8_t>, kRangeOf<std::int16_t>,
                               kRangeOf<std::int32_t>};
  return element <= Element::int32 ? Interval{kNarrow.at(static_cast<std::size_t>(element))} : Interval{};
}

/// The range of the `count` elements in the box that a load's indices span.
template <class T>
Range<T> scanned(const Array& array, const Node& load, std::span<const Interval> intervals, Int count) {
  std::array<Integers, kMaxIndices> box{};
  std::array<Int, kMaxIndices> at{};
  Int offset = 0;
  for (int axis = 0; axis < load.arity; ++axis) {
    box[axis] = intervals[load.operands[axis]].integer;
    at[axis] = box[axis].low;
    offset += at[axis] * array.strides[axis];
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

Interval loaded(const Array& array, const Node& load, std::span<const Interval> intervals, Int most) {
  Int count = 1;
  for (const NodeId index : load.used()) {
    const Integers range = intervals[index].integer;
    count = std::min(count * (std::min(range.high - range.low, most) + 1), most + 1);
  }
  if (count > most) return any_element(array.element);
  if (load.type == Type::real) return {.real = scanned<float>(array, load, intervals, count)};
  return {scanned<Int>(array, load, intervals, count)};
}

Interval known(std::int64_t bits) { return {point<Int>(bits), point(static_cast<float>(std::bit_cast<double>(bits)))}; }

Interval computed(const Node& node, Type operand_type, std::span<const Interval> intervals) {
  const Interval& a = intervals[node.operands[0]];
  const Interval& b = node.arity > 1 ? intervals[node.operands[1]] : a;
  const Interval& c = node.arity > 2 ? intervals[node.operands[2]] : a;
  const bool of_reals = operand_type == Type::real;
  // clang-format off
#define WARPFIT_EXPR_REAL(name) Interval{.real = math::range_of<Op::name>(a.real, b.real)}
#define WARPFIT_EXPR_INTEGER(name) Interval{math::range_of<Op::name>(a.integer, b.integer)}
#define WARPFIT_EXPR_ON_REALS(name) case Op::name: return WARPFIT_EXPR_REAL(name);
#define WARPFIT_EXPR_ON_INTEGERS(name) case Op::name: return WARPFIT_EXPR_INTEGER(name);
#define WARPFIT_EXPR_ON_BOTH(name) case Op::name: return of_reals ? WARPFIT_EXPR_REAL(name) : WARPFIT_EXPR_INTEGER(name);
#define WARPFIT_EXPR_COMPARE(name) case Op::name: \
  return {of_reals ? math::compared<Op::name>(a.real, b.real) : math::compared<Op::name>(a.integer, b.integer)};
  switch (node.op) {
    WARPFIT_EXPR_REAL_UNARY(WARPFIT_EXPR_ON_REALS)
    WARPFIT_EXPR_UNARY(WARPFIT_EXPR_ON_BOTH)
    WARPFIT_EXPR_BINARY(WARPFIT_EXPR_ON_BOTH)
    WARPFIT_EXPR_BITWISE(WARPFIT_EXPR_ON_INTEGERS)
    WARPFIT_EXPR_COMPARISONS(WARPFIT_EXPR_COMPARE)
    case Op::where: return {chosen(a.integer, b.integer, c.integer), chosen(a.integer, b.real, c.real)};
    case Op::to_real: return {.real = converted(a.integer)};
    case Op::to_integer: return {converted(a.real)};
    default: return a;
  }
  // clang-format on
}

bool fits(Int value) { return std::in_range<int>(value); }

}  // namespace

std::vector<Interval> analyse(const Function& function, const Box& box, std::int64_t most_scanned) {
  const std::span<const Node> nodes = function.structure().graph().value_nodes();
  std::vector<Interval> intervals(nodes.size());
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    Interval& out = intervals[id];
    if (node.op == Op::score) continue;
    if (node.op <= Op::key) {
      out = {box.at(static_cast<std::size_t>(node.op) - 1)};
    } else if (node.op == Op::constant || node.op == Op::scalar) {
      out = known(node.op == Op::scalar ? bits_of(function.scalars()[node.slot]) : node.bits);
    } else if (node.op == Op::index) {
      out = {index_range(intervals[node.operands[0]].integer, function.tensors()[node.slot].shape[node.bits])};
    } else if (node.op == Op::load) {
      out = loaded(function.tensors()[node.slot], node, intervals, most_scanned);
    } else {
      out = computed(node, nodes[node.operands[0]].type, intervals);
    }
  }
  return intervals;
}

Structure narrowed(const Function& function, const Extents& extents) {
  // Kernels also ask about the padding of their last tiles. The floors keep ordinary sizes from changing the answer.
  const auto up_to = [](Int extent, Int floor) {
    constexpr Int kPadding = 1024;
    return Integers{0, std::clamp<Int>(extent + kPadding, floor, kRangeOf<int>.high)};
  };
  const Box box{up_to(extents.batch, 1 << 11), up_to(extents.heads, 1 << 11), up_to(extents.queries, 1 << 18),
                up_to(extents.keys, 1 << 18)};
  const std::vector<Interval> intervals = analyse(function, box, 0);
  const std::span<const Node> nodes = function.structure().graph().value_nodes();
  std::vector<bool> narrow(nodes.size());
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    narrow[id] = node.type == Type::integer && fits(intervals[id].integer.low) && fits(intervals[id].integer.high);
    if (node.op == Op::index) {
      const Array& array = function.tensors()[node.slot];
      narrow[id] = fits(array.shape[node.bits]) && fits(array.strides[node.bits] * size_of(array.element));
    }
    if (const Node* difference = converted_difference(nodes, node)) {
      narrow[id] = std::ranges::all_of(difference->used(), [&](NodeId operand) {
        return intervals[operand].integer.low > -math::kSmallInteger &&
               intervals[operand].integer.high < math::kSmallInteger;
      });
    }
    if (divides_by_scalar(nodes, node) && intervals[node.operands[1]].integer.low <= 0)
      narrow[node.operands[1]] = false;
  }
  return {function.structure(), std::move(narrow)};
}

}  // namespace warpfit::expr
