#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "expr/evaluate.hpp"
#include "expr/graph.hpp"
#include "warpfit/error.hpp"

namespace warpfit::expr {
namespace {

void check_count(std::size_t count, int most, std::string_view what) {
  if (std::cmp_greater(count, most)) {
    throw Error(ErrorKind::bad_value, fmt::format("the function has more than {} {}", most, what));
  }
}

void check_rank(std::int64_t rank) {
  if (rank < 0 || rank > kMaxIndices) {
    throw Error(ErrorKind::bad_value,
                fmt::format("a captured tensor has rank {}; expected at most {}", rank, kMaxIndices));
  }
}

Element element_of(DType dtype) {
  switch (dtype) {
    case DType::fp32:
      return Element::fp32;
    case DType::fp16:
      return Element::fp16;
    case DType::bf16:
      return Element::bf16;
    case DType::int32:
      return Element::int32;
    case DType::int64:
      return Element::int64;
    case DType::boolean:
      return Element::boolean;
    default:
      throw Error(ErrorKind::bad_type, "a captured tensor has an 8-bit float dtype; expected 16 bits or more");
  }
}

std::size_t hash_of(const Graph& graph) {
  std::size_t hash = 0;
  const auto mix = [&](auto value) { hash = (std::rotl(hash, 23) ^ static_cast<std::size_t>(value)) * 0x100000001b3U; };
  for (const Node& node : graph.value_nodes()) {
    mix(node.op);
    mix(node.type);
    mix(node.slot);
    mix(node.bits);
    std::ranges::for_each(node.used(), mix);
  }
  std::ranges::for_each(graph.elements, mix);
  return hash;
}

/// Numbers the terms depth first, and moves the values that are no part of the structure to `tensors` and `scalars`.
Structure flatten(const Expr& result, std::vector<Array>& tensors, std::vector<Scalar>& scalars) {
  NodeList list;
  Graph graph;
  std::unordered_map<const Term*, NodeId> ids;
  std::vector<const Array*> arrays;
  for (std::vector<const Term*> path{&result.term()}; !path.empty();) {
    const Term& term = *path.back();
    if (term.array && std::ranges::count(arrays, term.array.get()) == 0) {
      arrays.push_back(term.array.get());
      tensors.push_back(*term.array);
      graph.elements.push_back(term.array->element);
      check_count(tensors.size(), kMaxTensors, "captured tensors");
    }
    const auto next = std::ranges::find_if(term.operands, [&](const Expr& e) { return !ids.contains(&e.term()); });
    if (next != term.operands.end()) {
      path.push_back(&next->term());
      continue;
    }
    Node node = term.node;
    std::ranges::transform(term.operands, node.operands.begin(), [&](const Expr& e) { return ids.at(&e.term()); });
    if (term.array) node.slot = static_cast<std::uint8_t>(std::ranges::find(arrays, term.array.get()) - arrays.begin());
    if (node.op == Op::scalar) {
      node.slot = static_cast<std::uint8_t>(scalars.size());
      scalars.push_back(term.value);
      check_count(scalars.size(), kMaxScalars, "scalars");
    }
    graph.result = ids[&term] = list.add(node);
    check_count(list.nodes().size(), kMaxOperations, "operations");
    path.pop_back();
  }
  differentiate(list, graph);
  graph.nodes = list.nodes();
  graph.hash = hash_of(graph);
  return Structure(std::make_shared<const Graph>(std::move(graph)));
}

void check_tensors(const Function& function, std::string_view name, int device) {
  const auto in_words = [](int place) { return place == kHost ? "the CPU" : fmt::format("GPU {}", place); };
  for (const Array& array : function.tensors()) {
    if (array.device != device) {
      throw Error(ErrorKind::bad_value, fmt::format("{} captures a tensor on {}; expected it on {}", name,
                                                    in_words(array.device), in_words(device)));
    }
  }
}

}  // namespace

std::string_view name_of(Type type) {
  if (type == Type::boolean) return "a boolean";
  return type == Type::integer ? "an integer" : "a float";
}

NodeId NodeList::add(Node node) {
  node.inputs = node.op <= Op::key ? bit_of(node.op) : 0;
  for (const NodeId operand : node.used()) node.inputs |= nodes_[operand].inputs;
  const auto [entry, is_new] = ids_.try_emplace(node, static_cast<NodeId>(nodes_.size()));
  if (is_new) nodes_.push_back(node);
  return entry->second;
}

void check_array(const Array& array) {
  check_rank(array.rank);
  if (array.element > Element::fp64) throw Error(ErrorKind::bad_type, "a captured tensor has an unknown element type");
  for (int axis = 0; axis < array.rank; ++axis) {
    if (array.shape[axis] < 1) {
      throw Error(ErrorKind::bad_value,
                  fmt::format("axis {} of a captured tensor has size {}; expected 1 or more", axis, array.shape[axis]));
    }
  }
}

Array Array::contiguous(const void* data, Element element, std::initializer_list<std::int64_t> shape, int device) {
  Array array = of(Tensor::contiguous(data, DType::fp32, shape, device));
  array.element = element;
  return array;
}

Array Array::of(const Tensor& tensor) {
  check_rank(tensor.rank);
  Array array{.data = tensor.data, .element = element_of(tensor.dtype), .device = tensor.device, .rank = tensor.rank};
  std::copy_n(tensor.shape.begin(), tensor.rank, array.shape.begin());
  std::copy_n(tensor.strides.begin(), tensor.rank, array.strides.begin());
  return array;
}

std::size_t Structure::hash() const { return graph_->hash; }

bool Structure::operator==(const Structure& other) const {
  return narrow_ == other.narrow_ && (graph_ == other.graph_ || (graph_->nodes == other.graph_->nodes &&
                                                                 graph_->elements == other.graph_->elements));
}

Function::Function(const Expr& result) : structure_(flatten(result, tensors_, scalars_)) {}

Function::Function(Structure structure, std::vector<Array> tensors, std::vector<Scalar> scalars)
    : tensors_(std::move(tensors)), scalars_(std::move(scalars)), structure_(std::move(structure)) {
  const Graph& graph = structure_.graph();
  const auto count = static_cast<std::size_t>(std::ranges::count(graph.value_nodes(), Op::scalar, &Node::op));
  const auto fits = [&](const Node& node) {
    if (node.op == Op::scalar) return type_of(scalars_[node.slot]) == node.type;
    return node.op != Op::load || tensors_[node.slot].rank == node.arity;
  };
  if (scalars_.size() != count || !std::ranges::equal(tensors_, graph.elements, {}, &Array::element) ||
      !std::ranges::all_of(graph.value_nodes(), fits)) {
    throw Error(ErrorKind::bad_value,
                fmt::format("rebind has other counts, ranks or types than the function's {} tensors and {} scalars",
                            graph.elements.size(), count));
  }
  std::ranges::for_each(tensors_, check_array);
}

Function Function::rebind(std::vector<Array> tensors, std::vector<Scalar> scalars) const {
  return {structure_, std::move(tensors), std::move(scalars)};
}

void check_score_mod(const Function& function, int device) {
  const Type type = function.structure().graph().value_nodes().back().type;
  if (type == Type::boolean) {
    throw Error(ErrorKind::bad_type, "score_mod returns a boolean; expected a number (a mask belongs in mask_mod)");
  }
  check_tensors(function, "score_mod", device);
}

void check_mask_mod(const Function& function, int device) {
  const Node& result = function.structure().graph().value_nodes().back();
  if (result.type != Type::boolean) {
    throw Error(ErrorKind::bad_type, fmt::format("mask_mod returns {}; expected a boolean", name_of(result.type)));
  }
  if ((result.inputs & bit_of(Op::score)) != 0) {
    throw Error(ErrorKind::bad_value, "mask_mod reads the score; expected a function of the indices");
  }
  check_tensors(function, "mask_mod", device);
}

void check_readable(const Function& function) {
  check_tensors(function, "the function", kHost);
  if (std::ranges::count(function.tensors(), nullptr, &Array::data) != 0) {
    throw Error(ErrorKind::bad_value, "a captured tensor's data is null");
  }
}

}  // namespace warpfit::expr
