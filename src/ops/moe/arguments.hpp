#pragma once

#include <cstdint>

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
[[nodiscard]] Experts check_moe(const MoeArgs& args);

}  // namespace warpfit::ops
