#include "expr/evaluate.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "expr/elements.hpp"
#include "expr/graph.hpp"
#include "kernels/expr/arithmetic.hpp"

namespace warpfit::expr {
namespace {

using math::Int;

#define WARPFIT_EXPR_MAP_ONE(name)                                     \
  case Op::name:                                                       \
    for (std::size_t i = 0; i < count; ++i) out[i] = math::name(a[i]); \
    break;
#define WARPFIT_EXPR_MAP_TWO(name)                                                             \
  case Op::name:                                                                               \
    for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<Out>(math::name(a[i], b[i])); \
    break;

template <class Out>
void compute(Op op, const Out* a, const Out* b, Out* out, std::size_t count) {
  switch (op) {
    WARPFIT_EXPR_UNARY(WARPFIT_EXPR_MAP_ONE)
    WARPFIT_EXPR_BINARY(WARPFIT_EXPR_MAP_TWO)
    default:
      break;
  }
  if constexpr (std::floating_point<Out>) {
    switch (op) {
      WARPFIT_EXPR_REAL_UNARY(WARPFIT_EXPR_MAP_ONE)
      default:
        break;
    }
  } else {
    switch (op) {
      WARPFIT_EXPR_BITWISE(WARPFIT_EXPR_MAP_TWO)
      default:
        break;
    }
  }
}

template <class In, class Out>
void compare(Op op, const In* a, const In* b, Out* out, std::size_t count) {
  switch (op) {
    WARPFIT_EXPR_COMPARISONS(WARPFIT_EXPR_MAP_TWO)
    default:
      break;
  }
}

}  // namespace

template <class Real>
BasicEvaluator<Real>::BasicEvaluator(Function function) : function_(std::move(function)) {
  check_readable(function_);
  const std::vector<Node>& nodes = function_.structure().graph().nodes;
  integers_.resize(nodes.size() * kLanes);
  reals_.resize(nodes.size() * kLanes);
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    if (node.op != Op::constant && node.op != Op::scalar) continue;
    const std::int64_t bits = node.op == Op::scalar ? bits_of(function_.scalars()[node.slot]) : node.bits;
    std::fill_n(lanes<Int>(id), kLanes, bits);
    std::fill_n(lanes<Real>(id), kLanes, static_cast<Real>(std::bit_cast<double>(bits)));
  }
}

template <class Real>
template <class T>
T* BasicEvaluator<Real>::lanes(std::size_t id) {
  if constexpr (std::floating_point<T>) {
    return &reals_[id * kLanes];
  } else {
    return &integers_[id * kLanes];
  }
}

/// One node whose values are `T`s. What is the same along the row is computed once.
template <class Real>
template <class T>
void BasicEvaluator<Real>::step(const Node& node, std::size_t id, std::size_t count) {
  const std::size_t n = (node.inputs & kAlongRow) != 0 ? count : 1;
  T* out = lanes<T>(id);
  const NodeId a = node.operands[0];
  const NodeId b = node.operands[1];
  const Int* integers = lanes<Int>(a);
  if (node.op == Op::load) {
    const Array& array = function_.tensors()[node.slot];
    for (std::size_t i = 0; i < n; ++i) {
      Int offset = 0;
      for (int axis = 0; axis < node.arity; ++axis) offset += lanes<Int>(node.operands[axis])[i] * array.strides[axis];
      out[i] = element_at<T>(array, offset);
    }
  } else if (node.op == Op::index) {
    const Int size = function_.tensors()[node.slot].shape[node.bits];
    std::transform(integers, integers + n, lanes<Int>(id), [&](Int index) { return math::clamp_index(index, size); });
  } else if (node.op == Op::where) {
    const T* yes = lanes<T>(b);
    const T* no = lanes<T>(node.operands[2]);
    for (std::size_t i = 0; i < n; ++i) out[i] = math::where(integers[i] != 0, yes[i], no[i]);
  } else if (node.op == Op::widen || node.op == Op::to_real) {
    std::transform(integers, integers + n, out, [](Int value) { return static_cast<T>(value); });
  } else if (node.op == Op::to_integer) {
    std::transform(lanes<Real>(a), lanes<Real>(a) + n, lanes<Int>(id), math::to_integer<Real>);
  } else if (!is_comparison(node.op)) {
    compute(node.op, lanes<T>(a), lanes<T>(b), out, n);
  } else if (function_.structure().graph().nodes[a].type == Type::real) {
    compare(node.op, lanes<Real>(a), lanes<Real>(b), lanes<Int>(id), n);
  } else {
    compare(node.op, integers, lanes<Int>(b), lanes<Int>(id), n);
  }
  std::fill(out + n, out + count, out[0]);
}

template <class Real>
void BasicEvaluator<Real>::run(std::span<const Node> nodes, const Row& row, std::size_t done, const Real* scores,
                               std::size_t count) {
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    // The first piece of a row is the longest, so its lanes serve the rest.
    if (node.op == Op::constant || node.op == Op::scalar || (done != 0 && (node.inputs & kAlongRow) == 0)) continue;
    if (node.op == Op::score) {
      if (scores != nullptr) std::copy_n(scores + done, count, lanes<Real>(id));
    } else if (node.op == Op::key) {
      std::iota(lanes<Int>(id), lanes<Int>(id) + count, row.first_key + static_cast<Int>(done));
    } else if (node.op < Op::key) {
      std::fill_n(lanes<Int>(id), count, node.op == Op::batch ? row.batch : node.op == Op::head ? row.head : row.query);
    } else if (node.type == Type::real) {
      step<Real>(node, id, count);
    } else {
      step<Int>(node, id, count);
    }
  }
}

template <class Real>
void BasicEvaluator<Real>::modify(const Row& row, std::span<Real> scores) {
  const Graph& graph = function_.structure().graph();
  for (std::size_t done = 0; done < scores.size(); done += kLanes) {
    const std::size_t count = std::min(kLanes, scores.size() - done);
    run(graph.value_nodes(), row, done, scores.data(), count);
    if (graph.nodes[graph.result].type == Type::real) {
      std::copy_n(lanes<Real>(graph.result), count, &scores[done]);
    } else {
      std::transform(lanes<Int>(graph.result), lanes<Int>(graph.result) + count, &scores[done], math::to_real<Real>);
    }
  }
}

template <class Real>
void BasicEvaluator<Real>::mask(const Row& row, std::span<std::uint8_t> keep) {
  const Graph& graph = function_.structure().graph();
  for (std::size_t done = 0; done < keep.size(); done += kLanes) {
    const std::size_t count = std::min(kLanes, keep.size() - done);
    run(graph.value_nodes(), row, done, nullptr, count);
    std::copy_n(lanes<Int>(graph.result), count, &keep[done]);
  }
}

template <class Real>
void BasicEvaluator<Real>::add_gradient(const Node& load, const Real* slopes, std::span<const Real> gradients) {
  const Array& array = function_.tensors()[load.slot];
  if (array.gradient == nullptr) return;
  const bool one_element = (load.inputs & kAlongRow) == 0;
  double sum = 0;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i] != 0) sum += gradients[i] * slopes[i];
    if (sum == 0 || (one_element && i + 1 < gradients.size())) continue;
    Int offset = 0;
    for (int axis = 0; axis < load.arity; ++axis) {
      offset = offset * array.shape[axis] + lanes<Int>(load.operands[axis])[i];
    }
    std::atomic_ref(array.gradient[offset]).fetch_add(static_cast<float>(sum), std::memory_order_relaxed);
    sum = 0;
  }
}

template <class Real>
void BasicEvaluator<Real>::backward(const Row& row, std::span<const Real> scores, std::span<Real> gradients) {
  const Graph& graph = function_.structure().graph();
  for (std::size_t done = 0; done < scores.size(); done += kLanes) {
    const std::span<Real> piece = gradients.subspan(done, std::min(kLanes, scores.size() - done));
    run(graph.nodes, row, done, scores.data(), piece.size());
    for (const auto [load, slope] : graph.load_slopes) add_gradient(graph.nodes[load], lanes<Real>(slope), piece);
    const Real* slopes = lanes<Real>(graph.slope);
    for (std::size_t i = 0; i < piece.size(); ++i) piece[i] = piece[i] == 0 ? 0 : piece[i] * slopes[i];
  }
}

template class BasicEvaluator<float>;
template class BasicEvaluator<double>;

}  // namespace warpfit::expr
