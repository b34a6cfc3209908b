#include <algorithm>
#include <numbers>
#include <optional>

#include "expr/graph.hpp"

namespace warpfit::expr {
namespace {

/// Reverse mode, with torch's choices where a function has a corner.
class Adjoints {
 public:
  Adjoints(NodeList& list, int result) : list_(list), varies_(result + 1), sums_(result + 1) {
    for (int id = 0; id <= result; ++id) {
      const Node& node = list.nodes()[id];
      const bool is_source = node.op == Op::score || node.op == Op::load;
      varies_[id] = node.type == Type::real &&
                    (is_source || std::ranges::any_of(node.used(), [&](NodeId operand) { return varies_[operand]; }));
    }
    sums_[result] = number(1);
    for (int id = result; id >= 0; --id) {
      if (varies_[id] && sums_[id]) pass_back(static_cast<NodeId>(id));
    }
  }

  /// The result's derivative by a node, if that can be other than zero.
  [[nodiscard]] std::optional<NodeId> of(NodeId id) const { return varies_[id] ? sums_[id] : std::nullopt; }
  NodeId number(double value) { return list_.add({.bits = bits_of(value)}); }

 private:
  NodeId call(Op op, std::initializer_list<NodeId> operands, Type type = Type::real) {
    Node node{.op = op, .type = type, .arity = static_cast<int>(operands.size())};
    std::ranges::copy(operands, node.operands.begin());
    return list_.add(node);
  }
  NodeId test(Op op, NodeId a, NodeId b) { return call(op, {a, b}, Type::boolean); }
  NodeId plus(NodeId a, NodeId b) { return call(Op::add, {a, b}); }
  NodeId minus(NodeId a, NodeId b) { return call(Op::subtract, {a, b}); }
  NodeId over(NodeId a, NodeId b) { return call(Op::quotient, {a, b}); }
  NodeId negated(NodeId a) { return call(Op::negate, {a}); }
  NodeId zero_if(NodeId condition, NodeId a) { return call(Op::where, {condition, number(0), a}); }
  NodeId times(NodeId a, NodeId b) { return a == number(1) ? b : call(Op::multiply, {a, b}); }

  void pass_back(NodeId id) {
    const Node node = list_.nodes()[id];
    for (int position = 0; position < node.arity; ++position) {
      const NodeId operand = node.operands[position];
      if (!varies_[operand]) continue;
      const auto part = node.arity == 1 ? unary(node.op, operand, id, *sums_[id]) : other(node, position, id);
      if (part) sums_[operand] = sums_[operand] ? plus(*sums_[operand], *part) : *part;
    }
  }

  /// `g` times the derivative of `y = op(x)`.
  std::optional<NodeId> unary(Op op, NodeId x, NodeId y, NodeId g) {
    switch (op) {
      case Op::negate:
        return negated(g);
      case Op::absolute:
        return zero_if(test(Op::equal, x, number(0)), call(Op::where, {test(Op::less, x, number(0)), negated(g), g}));
      case Op::exp:
        return times(g, y);
      case Op::exp2:
        return times(g, times(y, number(std::numbers::ln2)));
      case Op::expm1:
        return times(g, plus(y, number(1)));
      case Op::log:
        return over(g, x);
      case Op::log2:
        return over(g, times(x, number(std::numbers::ln2)));
      case Op::log1p:
        return over(g, plus(x, number(1)));
      case Op::sqrt:
        return over(g, plus(y, y));
      case Op::sin:
        return times(g, call(Op::cos, {x}));
      case Op::cos:
        return negated(times(g, call(Op::sin, {x})));
      case Op::atan:
        return over(g, plus(times(x, x), number(1)));
      case Op::tanh:
        return times(g, minus(number(1), times(y, y)));
      case Op::erf:
        return times(g, times(call(Op::exp, {negated(times(x, x))}), number(2 * std::numbers::inv_sqrtpi)));
      case Op::sigmoid:
        return times(g, times(y, minus(number(1), y)));
      default:
        return std::nullopt;
    }
  }

  std::optional<NodeId> other(const Node& node, int position, NodeId y) {
    const NodeId g = *sums_[y];
    const NodeId a = node.operands[0];
    const NodeId b = node.operands[1];
    const bool first = position == 0;
    switch (node.op) {
      case Op::add:
        return g;
      case Op::subtract:
        return first ? g : negated(g);
      case Op::multiply:
        return times(g, first ? b : a);
      case Op::quotient:
        return first ? over(g, b) : negated(times(g, over(y, b)));
      case Op::modulo:
        return first ? g : negated(times(g, call(Op::floor_divide, {a, b})));
      case Op::trunc_modulo:
        return first ? g : negated(times(g, call(Op::trunc, {over(a, b)})));
      case Op::power:
        return zero_if(
            test(Op::equal, first ? b : a, number(0)),
            times(g, first ? times(b, call(Op::power, {a, minus(b, number(1))})) : times(y, call(Op::log, {a}))));
      case Op::minimum:
      case Op::maximum:
        return zero_if(test(first == (node.op == Op::maximum) ? Op::less : Op::greater, a, b),
                       call(Op::where, {test(Op::equal, a, b), times(g, number(0.5)), g}));
      case Op::where:
        return position == 1 ? call(Op::where, {a, g, number(0)}) : zero_if(a, g);
      default:
        return std::nullopt;
    }
  }

  NodeList& list_;
  std::vector<bool> varies_;
  std::vector<std::optional<NodeId>> sums_;
};

}  // namespace

void differentiate(NodeList& list, Graph& graph) {
  Adjoints adjoints(list, graph.result);
  graph.slope = adjoints.number(0);
  for (NodeId id = 0; id <= graph.result; ++id) {
    const std::optional<NodeId> slope = adjoints.of(id);
    if (slope && list.nodes()[id].op == Op::score) graph.slope = *slope;
    if (slope && list.nodes()[id].op == Op::load) graph.load_slopes.push_back({id, *slope});
  }
}

}  // namespace warpfit::expr
