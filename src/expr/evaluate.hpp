#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "warpfit/expr.hpp"

namespace warpfit::expr {

struct Node;

/// Refuse a function of the wrong type, or one that captures a tensor that is not on `device`.
void check_score_mod(const Function& function, int device);
void check_mask_mod(const Function& function, int device);
/// Refuses a function whose tensors the host cannot read.
void check_readable(const Function& function);

/// Consecutive keys of one query. The span that goes with it says how many.
struct Row {
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t query = 0;
  std::int64_t first_key = 0;
};

/// Runs a checked function on the host. It holds scratch memory, so make one for each thread and keep it for the call.
template <class Real>
class BasicEvaluator {
 public:
  explicit BasicEvaluator(Function function);

  [[nodiscard]] const Function& function() const { return function_; }

  /// Replaces scores with the score function's values.
  void modify(const Row& row, std::span<Real> scores);
  /// 1 where the mask function keeps the pair, and 0 elsewhere.
  void mask(const Row& row, std::span<std::uint8_t> keep);
  /// Turns gradients by the modified scores into gradients by `scores`, which are those from before `modify`, and adds
  /// to each `Array::gradient` that is set, atomically. A zero stays zero, whatever the derivative at a masked pair.
  void backward(const Row& row, std::span<const Real> scores, std::span<Real> gradients);

 private:
  static constexpr std::size_t kLanes = 128;

  template <class T>
  T* lanes(std::size_t id);
  void run(std::span<const Node> nodes, const Row& row, std::size_t done, const Real* scores, std::size_t count);
  template <class T>
  void step(const Node& node, std::size_t id, std::size_t count);
  void add_gradient(const Node& load, const Real* slopes, std::span<const Real> gradients);

  Function function_;
  std::vector<long long> integers_;  ///< `kLanes` for each node, booleans included.
  std::vector<Real> reals_;
};

/// Kernels compute in fp32, and so does this. The fp64 one is for references.
using Evaluator = BasicEvaluator<float>;

}  // namespace warpfit::expr
