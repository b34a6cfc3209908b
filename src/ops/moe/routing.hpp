#pragma once

#include <cstdint>
#include <optional>

#include "kernels/built_in/routing.hpp"
#include "ops/arena.hpp"
#include "ops/matrix.hpp"

namespace warpfit::ops {

/// The order of some tokens' pairs, in a workspace. Like the pointwise steps, it has one way to run and is not planned.
class Routing {
 public:
  /// `ids` and `weights` have a row for each token, and at least one element.
  Routing(const Matrix& ids, const Matrix& weights, std::int64_t experts, Arena& arena, int device, Stream stream);

  /// Valid after `gather`.
  [[nodiscard]] kernels::GroupParams groups() const;
  /// The pairs' experts, which are known before `gather`. Null unless they are few and evenly spaced.
  [[nodiscard]] kernels::UnsortedGroups unsorted_groups() const;

  /// Gives each pair its token's row of `x`, and its scales. `sorted` comes from an `Arena`.
  void gather(const ScaledMatrix& x, const ScaledMatrix& sorted) const;
  /// Gives each token the weighted sum of its pairs' rows.
  void combine(const Matrix& sorted, const Matrix& out) const;

 private:
  kernels::RouteParams params_;
  int device_;
  Stream stream_;
};

/// A step of training. Here and in `combine`, `slots` is dense int32 `[tokens, choices, 2]`, and holds `Slot`s.
struct Spreading {
  Tensor x;
  Tensor slots;
  Tensor out;
  std::optional<Tensor> rows;
  Tensor dots;  ///< Dense FP32, and written only with `rows`.
};

void spread(const Spreading& args, Stream stream);
void combine(const Tensor& rows, const Tensor& slots, const Tensor& out, Stream stream);

}  // namespace warpfit::ops
