#pragma once

#include <array>
#include <cstdint>

#include "ops/linear/problem.hpp"
#include "ops/scales.hpp"
#include "warpfit/moe.hpp"

namespace warpfit::ops {

/// The checked weights of `MoeArgs`.
struct Experts {
  ScaledTensor gate_up;
  ScaledTensor down;

  [[nodiscard]] std::int64_t count() const { return gate_up.values.shape[0]; }
  [[nodiscard]] std::int64_t intermediate() const { return gate_up.values.shape[1] / 2; }
};

/// Throws `Error`, naming the argument.
[[nodiscard]] Experts check_moe(const MoeArgs& args, Purpose purpose);

/// What `moe` would ask its planner on that chip: the gated product, then the one down. No size is 0.
[[nodiscard]] std::array<LinearProblem, 2> problems_of(const MoeArgs& args, const Device& device);

}  // namespace warpfit::ops
