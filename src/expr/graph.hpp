#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/expr/op.hpp"
#include "warpfit/expr.hpp"

namespace warpfit::expr {

#define WARPFIT_EXPR_NAME(name) #name,
/// Generated source and stored reports both use these.
inline constexpr auto kOpNames =
    std::to_array<std::string_view>({"score", "batch", "head", "query", "key", "constant", "scalar", "index", "load",
                                     WARPFIT_EXPR_CALLS(WARPFIT_EXPR_NAME)});
#undef WARPFIT_EXPR_NAME

[[nodiscard]] constexpr std::string_view name_of(Op op) { return kOpNames.at(static_cast<std::size_t>(op)); }

/// An input's bit in `Node::inputs`.
[[nodiscard]] constexpr std::uint8_t bit_of(Op input) { return 1U << static_cast<unsigned>(input); }
inline constexpr std::uint8_t kAlongRow = bit_of(Op::score) | bit_of(Op::key);

using NodeId = std::uint16_t;

/// One step. It holds no pointer, so a list of them can be copied to a GPU and interpreted there. Operands come earlier
/// in the list and are already promoted.
struct Node {
  Op op = Op::constant;
  Type type = Type::real;
  std::uint8_t slot = 0;
  std::uint8_t inputs = 0;  ///< Those that it depends on.
  int arity = 0;
  std::array<NodeId, kMaxIndices> operands{};
  std::int64_t bits = 0;

  [[nodiscard]] std::span<const NodeId> used() const { return std::span(operands).first(arity); }
  auto operator<=>(const Node&) const = default;
};

/// The result's derivative by the element that one `load` reads.
struct LoadSlope {
  NodeId load;
  NodeId slope;
};

struct Graph {
  std::vector<Node> nodes;  ///< The value needs those up to `result`; the rest are its derivatives.
  std::vector<Element> elements;
  NodeId result = 0;
  NodeId slope = 0;  ///< The derivative by the score.
  std::vector<LoadSlope> load_slopes;
  std::size_t hash = 0;

  [[nodiscard]] std::span<const Node> value_nodes() const { return {nodes.data(), result + std::size_t{1}}; }
};

/// A list of nodes in which none stands twice.
class NodeList {
 public:
  /// Fills in `inputs`.
  NodeId add(Node node);
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }

 private:
  std::vector<Node> nodes_;
  std::map<Node, NodeId> ids_;
};

/// Appends the derivatives of `graph.result` to `list`, and sets `slope` and `load_slopes`.
void differentiate(NodeList& list, Graph& graph);

/// What an `Expr` points to. `node` lacks its operands and slot until a `Function` numbers them.
struct Term {
  Node node;
  std::vector<Expr> operands;
  std::shared_ptr<const Array> array;
  Scalar value;
  int depth = 0;
};

[[nodiscard]] constexpr Type type_of(const Scalar& value) { return static_cast<Type>(value.index()); }
[[nodiscard]] constexpr Type type_of(Element element) {
  if (element == Element::boolean) return Type::boolean;
  return element < Element::fp16 ? Type::integer : Type::real;
}

[[nodiscard]] constexpr std::int64_t size_of(Element element) {
  return std::array{1, 1, 1, 2, 4, 8, 2, 2, 4, 8}.at(static_cast<std::size_t>(element));
}

[[nodiscard]] constexpr bool divides_by_scalar(std::span<const Node> nodes, const Node& node) {
  return node.type == Type::integer && node.op >= Op::quotient && node.op <= Op::trunc_modulo &&
         nodes[node.operands[1]].op == Op::scalar;
}

/// The integer difference that a `to_real` converts, or whose magnitude it does; null for any other node.
[[nodiscard]] constexpr const Node* converted_difference(std::span<const Node> nodes, const Node& node) {
  if (node.op != Op::to_real) return nullptr;
  const Node* operand = &nodes[node.operands[0]];
  if (operand->op == Op::absolute) operand = &nodes[operand->operands[0]];
  return operand->op == Op::subtract ? operand : nullptr;
}

/// An integer or boolean as it is, and a real as a double's bits.
[[nodiscard]] constexpr std::int64_t bits_of(const Scalar& value) {
  if (const auto* real = std::get_if<double>(&value)) return std::bit_cast<std::int64_t>(*real);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return *integer;
  return std::get<bool>(value) ? 1 : 0;
}

[[nodiscard]] std::string_view name_of(Type type);

/// Refuses a view that cannot be indexed safely.
void check_array(const Array& array);

}  // namespace warpfit::expr
