#include "expr/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "expr/graph.hpp"
#include "warpfit/error.hpp"

namespace warpfit::expr {
namespace {

constexpr std::string_view kTypeLetters = "blf-is";  // By `Type`, and then again for a narrow term.

[[noreturn]] void refuse(std::string_view what) {
  throw Error(ErrorKind::bad_value, fmt::format("a stored function has {}; expected what a report holds", what));
}

bool is_well_typed(const Node& node, const std::vector<Expr>& operands) {
  using enum Type;
  const auto is = [&](Type result, std::initializer_list<Type> types) {
    return node.type == result && std::ranges::equal(operands, types, {}, &Expr::type);
  };
  const Op op = node.op;
  const Type own = node.type;
  if (op <= Op::key) return is(op == Op::score ? real : integer, {});
  if (op == Op::constant || op == Op::scalar) return is(own, {});
  if (op == Op::index) return is(integer, {integer});
  if (op <= Op::detach) return is(real, {real});
  if (op <= Op::absolute) return own != boolean && is(own, {own});
  if (op <= Op::maximum) return own != boolean && is(own, {own, own});
  if (op <= Op::bit_xor) return own != real && is(own, {own, own});
  if (op <= Op::shift_right) return is(integer, {integer, integer});
  if (is_comparison(op)) return is(boolean, {integer, integer}) || is(boolean, {real, real});
  if (op == Op::to_real) return is(real, {integer});
  if (op == Op::where) return is(own, {boolean, own, own});
  return is(integer, {op == Op::widen ? boolean : real});
}

/// Builds the terms again. Numbering them must then give the same text, which checks slots, axes and order.
class Reader {
 public:
  void read(const std::string& step) {
    std::istringstream words(step);
    std::string name;
    char letter = 0;
    std::size_t slot = 0;
    Term term;
    words >> name >> letter >> slot >> term.node.bits;
    const auto* const op = std::ranges::find(kOpNames, name);
    const std::size_t place = kTypeLetters.find(letter);
    if (!words || op == kOpNames.end() || place == std::string_view::npos) refuse("a step that cannot be read");
    const std::size_t type = place % 3;
    for (std::size_t operand = 0; words >> operand;) {
      if (operand >= terms_.size()) refuse("an operand that is not an earlier step");
      term.operands.push_back(terms_[operand]);
    }
    term.node.op = static_cast<Op>(op - kOpNames.begin());
    term.node.type = static_cast<Type>(type);
    term.node.arity = static_cast<int>(term.operands.size());
    if (term.node.op != Op::load && !is_well_typed(term.node, term.operands)) refuse("a step of the wrong types");
    if (term.node.op == Op::scalar) term.value = std::array<Scalar, 3>{false, std::int64_t{0}, 0.0}.at(type);
    narrow_.push_back(place >= 3);
    terms_.push_back(term.node.op == Op::load ? load(term, slot) : Expr(std::make_shared<const Term>(std::move(term))));
  }

  [[nodiscard]] Structure structure() const {
    if (terms_.empty()) refuse("no steps");
    return {Function(terms_.back()).structure(), narrow_};
  }

 private:
  /// Its index steps stand only for their operands, since `Captured` makes its own.
  Expr load(const Term& term, std::size_t slot) {
    if (term.node.bits < 0 || term.node.bits > static_cast<int>(Element::fp64)) refuse("an unknown element type");
    Array array{.element = static_cast<Element>(term.node.bits), .rank = term.node.arity};
    array.shape.fill(1);
    std::vector<Expr> indices;
    for (const Expr& index : term.operands) {
      if (index.term().node.op != Op::index) refuse("a load whose operand is not an index");
      indices.push_back(index.term().operands.front());
    }
    return tensors_.try_emplace(slot, array).first->second.at(indices);
  }

  std::vector<Expr> terms_;
  std::vector<bool> narrow_;
  std::map<std::size_t, Captured> tensors_;
};

}  // namespace

std::string text_of(const Structure& structure) {
  const Graph& graph = structure.graph();
  std::string text;
  for (std::size_t id = 0; const Node& node : graph.value_nodes()) {
    text +=
        fmt::format("{} {} {} {}", name_of(node.op),
                    kTypeLetters[static_cast<std::size_t>(node.type) + (structure.is_narrow(id++) ? 3 : 0)], node.slot,
                    node.op == Op::load ? static_cast<std::int64_t>(graph.elements[node.slot]) : node.bits);
    for (const NodeId operand : node.used()) text += fmt::format(" {}", operand);
    text += ';';
  }
  return text;
}

Structure structure_from(std::string_view text) {
  if (std::ranges::count(text, ';') > kMaxOperations) refuse("too many steps");
  Reader reader;
  std::istringstream steps{std::string(text)};
  for (std::string step; std::getline(steps, step, ';');) reader.read(step);
  Structure structure = reader.structure();
  const std::span<const Node> nodes = structure.graph().value_nodes();
  for (const Node& node : nodes) {
    for (const NodeId operand : node.used()) {
      if (nodes[operand].op == Op::index && node.op != Op::load) refuse("an index outside a load");
    }
  }
  if (nodes.back().op == Op::index || text_of(structure) != text) refuse("steps out of order");
  return structure;
}

}  // namespace warpfit::expr
