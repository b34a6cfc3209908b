#include "expr/words.hpp"

#include <numeric>
#include <utility>

#include "expr/cuda.hpp"
#include "kernels/expr/narrow.hpp"

namespace warpfit::expr {

WordLayout::WordLayout(const Graph& graph) : tensors_(graph.elements.size()) {
  const std::span<const Node> nodes = graph.value_nodes();
  starts_.resize(tensors_ + std::ranges::count(nodes, Op::scalar, &Node::op) + 1);
  for (const Node& node : nodes) {
    if (node.op == Op::load) starts_[node.slot] = 2 + 2 * node.arity;
    if (node.op == Op::scalar) starts_[tensors_ + node.slot] = 1;
    if (divides_by_scalar(nodes, node)) starts_[tensors_ + nodes[node.operands[1]].slot] = 2;
  }
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0);
}

std::int64_t word_of(Type type, std::int64_t bits) {
  return type == Type::real ? std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(bits))) : bits;
}

std::vector<std::int64_t> cuda_arguments(const Function& function) {
  const WordLayout layout(function.structure().graph());
  std::vector<std::int64_t> words(layout.words());
  int slot = 0;
  for (const Array& array : function.tensors()) {
    words[layout.data(slot)] = std::bit_cast<std::int64_t>(array.data);
    words[layout.gradient(slot)] = std::bit_cast<std::int64_t>(array.gradient);
    for (int axis = 0; axis < array.rank; ++axis) {
      words[layout.size(slot, axis)] = array.shape[axis];
      words[layout.stride(slot, axis)] = array.strides[axis] * size_of(array.element);
    }
    ++slot;
  }
  slot = 0;
  for (const Scalar& value : function.scalars()) {
    const std::int64_t word = word_of(type_of(value), bits_of(value));
    words[layout.scalar(slot)] = word;
    if (layout.divides(slot) && word > 0 && std::in_range<int>(word)) {
      words[layout.scalar(slot) + 1] = math::SignedDivisor::word_for(static_cast<int>(word));
    }
    ++slot;
  }
  return words;
}

}  // namespace warpfit::expr
