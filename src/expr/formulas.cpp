#include "expr/formulas.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace warpfit::expr {
namespace {

constexpr std::array kFast{Op::quotient, Op::exp,  Op::exp2, Op::sigmoid, Op::tanh, Op::log,
                           Op::log2,     Op::sqrt, Op::sin,  Op::cos,     Op::power};
constexpr std::array kCalled{Op::quotient, Op::floor_divide, Op::modulo,    Op::trunc_modulo, Op::power,
                             Op::log,      Op::log2,         Op::log1p,     Op::sqrt,         Op::sin,
                             Op::cos,      Op::sigmoid,      Op::to_integer};

/// In `Element`'s order: what is in memory, and what turns that into a value.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kElements{{{"unsigned char", "bool"},
                                                                                   {"unsigned char", "int"},
                                                                                   {"signed char", "int"},
                                                                                   {"short", "int"},
                                                                                   {"int", "int"},
                                                                                   {"Int", "Int"},
                                                                                   {"unsigned short", "from_fp16"},
                                                                                   {"unsigned short", "from_bf16"},
                                                                                   {"float", "float"},
                                                                                   {"double", "float"}}};

bool reads_score(const Node& node) { return (node.inputs & bit_of(Op::score)) != 0; }

/// Whether the last bit of an operand can change the result by much more.
bool jumps(Op op) {
  return is_comparison(op) || (op >= Op::floor && op <= Op::rint) ||
         (op >= Op::floor_divide && op <= Op::trunc_modulo) || op == Op::to_integer;
}

}  // namespace

Stage stage_of(const Node& node) {
  const bool by_query = (node.inputs & bit_of(Op::query)) != 0;
  const bool by_key = (node.inputs & bit_of(Op::key)) != 0;
  if (reads_score(node) || (by_query && by_key)) return Stage::pair;
  return by_query ? Stage::query : by_key ? Stage::key : Stage::head;
}

Formulas::Formulas(const Structure& structure, Precision precision)
    : structure_(structure),
      nodes_(structure.graph().nodes),
      layout_(structure.graph()),
      precision_(precision),
      exact_(nodes_.size()) {
  for (std::size_t id = structure.graph().result + 1; id-- > 0;) {
    if (!exact_[id] && !jumps(nodes_[id].op)) continue;
    for (const NodeId operand : nodes_[id].used()) exact_[operand] = !reads_score(nodes_[operand]);
  }
}

std::string_view Formulas::type(NodeId id) const {
  if (nodes_[id].type == Type::integer) return structure_.is_narrow(id) ? "int" : "Int";
  return nodes_[id].type == Type::real ? "float" : "bool";
}

bool Formulas::belongs_to(NodeId id, Stage stage) const {
  const Node& node = nodes_[id];
  return node.op != Op::constant && node.op != Op::scalar && stage_of(node) == stage;
}

std::string Formulas::reference(NodeId id, Stage from) const {
  const Node& node = nodes_[id];
  if (belongs_to(id, from)) return fmt::format("v{}", id);
  if (belongs_to(id, stage_of(node))) return fmt::format("{}.v{}", "hqk"[static_cast<int>(stage_of(node))], id);
  const std::string word =
      node.op == Op::scalar ? fmt::format("a.words[{}]", layout_.scalar(node.slot))
                            : fmt::format("Int({:#x}ULL)", static_cast<std::uint64_t>(word_of(node.type, node.bits)));
  if (node.type == Type::real) return fmt::format("float_from_bits(unsigned({}))", word);
  return fmt::format("{}({})", type(id), word);
}

std::string Formulas::size(const Node& index, std::string_view type) const {
  return fmt::format("{}(a.words[{}])", type, layout_.size(index.slot, static_cast<int>(index.bits)));
}

/// The indices that change least are added first, so that pairs share those sums. A narrow one is a single instruction.
std::string Formulas::load(const Node& node, std::span<const std::string> indices) const {
  std::string address = fmt::format("a.words[{}]", layout_.data(node.slot));
  for (const Stage stage : {Stage::head, Stage::query, Stage::key, Stage::pair}) {
    for (int axis = 0; axis < node.arity; ++axis) {
      if (stage_of(nodes_[node.operands[axis]]) != stage) continue;
      address = fmt::format("advanced({0}, {1}({2}), {1}(a.words[{3}]))", address, type(node.operands[axis]),
                            indices[axis], layout_.stride(node.slot, axis));
    }
  }
  const auto [stored, widen] = kElements.at(static_cast<int>(structure_.graph().elements[node.slot]));
  // Read-only loads can be shared. But a head's may come first in a kernel, and move above its wait for the last one.
  return fmt::format("{}({}((const {}*)({})))", widen, stage_of(node) == Stage::head ? "*" : "__ldg", stored, address);
}

std::string Formulas::exact_call(const Node& node) const {
  // A division of integers by a constant folds into a few instructions.
  const bool folds =
      node.type == Type::integer && node.op != Op::power && nodes_[node.used().back()].op == Op::constant;
  const bool called = precision_ != Precision::exact && stage_of(node) != Stage::head && !folds &&
                      std::ranges::count(kCalled, node.op) > 0;
  return fmt::format("{}{}", called ? "called::" : "", name_of(node.op));
}

std::string Formulas::real_call(NodeId id) const {
  const Node& node = nodes_[id];
  // A fused multiply-add could put a pair on the other side of a bound than the analysis of its tile does.
  if (exact_[id]) return node.op == Op::multiply ? "rounded_product" : exact_call(node);
  if (precision_ == Precision::exact || stage_of(node) == Stage::head || std::ranges::count(kFast, node.op) == 0) {
    return exact_call(node);
  }
  const bool coarse = node.op == Op::tanh && precision_ == Precision::coarse && reads_score(node);
  return fmt::format("fast::{}{}", coarse ? "coarse_" : "", name_of(node.op));
}

std::string Formulas::value(NodeId id) const {
  const Node& node = nodes_[id];
  if (node.op <= Op::key) return std::string(name_of(node.op));
  std::vector<std::string> operands;
  for (const NodeId operand : node.used()) operands.push_back(reference(operand, stage_of(node)));
  if (node.op == Op::load) return load(node, operands);
  if (const Node* difference = converted_difference(nodes_, node); difference && structure_.is_narrow(id)) {
    return fmt::format("{}(real_difference({}, {}))", nodes_[node.operands[0]].op == Op::absolute ? "absolute" : "",
                       reference(difference->operands[0], stage_of(node)),
                       reference(difference->operands[1], stage_of(node)));
  }
  if (node.op == Op::to_real) return fmt::format("float({})", operands[0]);
  if (node.type == Type::real) return fmt::format("{}({})", real_call(id), fmt::join(operands, ", "));

  const auto is_wide = [&](NodeId term) { return type(term) == "Int"; };
  const bool wide = is_wide(id) || std::ranges::any_of(node.used(), is_wide) || node.op == Op::power ||
                    node.op == Op::shift_left || node.op == Op::shift_right;
  for (int i = 0; i < node.arity; ++i) {
    if (wide && type(node.operands[i]) == "int") operands[i] = fmt::format("Int({})", operands[i]);
  }
  if (node.op == Op::index) {
    const Op source = nodes_[node.operands[0]].op;
    const bool needs_wrapping = wide || (source > Op::key && source != Op::absolute);
    return fmt::format("{}({}, {})", needs_wrapping ? "clamp_index" : "clamp_natural", operands[0],
                       size(node, wide ? "Int" : "int"));
  }
  if (!wide && divides_by_scalar(nodes_, node)) {
    return fmt::format("SignedDivisor({}, a.words[{}]).{}({})", operands[1],
                       layout_.scalar(nodes_[node.operands[1]].slot) + 1, name_of(node.op), operands[0]);
  }
  return fmt::format("{}({})", exact_call(node), fmt::join(operands, ", "));
}

std::string_view Formulas::range_type(NodeId id) const { return nodes_[id].type == Type::real ? "Reals" : "Integers"; }

std::string Formulas::point(NodeId id, std::string_view value) const {
  return fmt::format("point({}({}))", nodes_[id].type == Type::real ? "float" : "Int", value);
}

std::string Formulas::range_reference(NodeId id) const {
  const Stage stage = stage_of(nodes_[id]);
  if (stage == Stage::head) return point(id, reference(id, Stage::pair));
  return fmt::format("{}r{}", stage == Stage::query ? "q." : stage == Stage::key ? "k." : "", id);
}

std::string Formulas::range(NodeId id) const {
  const Node& node = nodes_[id];
  std::vector<std::string> operands;
  for (const NodeId operand : node.used()) operands.push_back(range_reference(operand));
  if (node.op == Op::index) return fmt::format("index_range({}, {})", operands[0], size(node, "Int"));
  if (node.op == Op::load) {
    const std::string one_element = fmt::format("{}.is_point()", fmt::join(operands, ".is_point() && "));
    for (std::string& index : operands) index += ".low";
    return fmt::format("{} ? {} : {}{}", one_element, point(id, load(node, operands)), range_type(id),
                       node.type == Type::boolean ? "{0, 1}" : "::unknown()");
  }
  if (node.op == Op::widen) return operands[0];
  if (node.op == Op::to_real || node.op == Op::to_integer) return fmt::format("converted({})", operands[0]);
  if (node.op == Op::where) return fmt::format("chosen({})", fmt::join(operands, ", "));
  return fmt::format("{}<Op::{}>({}, {})", is_comparison(node.op) ? "compared" : "range_of", name_of(node.op),
                     operands.front(), operands.back());
}

}  // namespace warpfit::expr
