#include "expr/example.hpp"

#include "expr/graph.hpp"

namespace warpfit::expr {

std::vector<Array> example_tensors(const Structure& structure) {
  const Graph& graph = structure.graph();
  std::vector<Array> tensors(graph.elements.size());
  for (const Node& node : graph.value_nodes()) {
    if (node.op == Op::load) tensors[node.slot] = {.element = graph.elements[node.slot], .rank = node.arity};
  }
  return tensors;
}

Function example_of(const Structure& structure, std::vector<Array> tensors) {
  std::vector<Scalar> scalars;
  for (const Node& node : structure.graph().value_nodes()) {
    if (node.op != Op::scalar) continue;
    const std::array<Scalar, 3> by_type{true, std::int64_t{3}, 1.5};
    scalars.push_back(by_type.at(static_cast<std::size_t>(node.type)));
  }
  return {structure, std::move(tensors), std::move(scalars)};
}

}  // namespace warpfit::expr
