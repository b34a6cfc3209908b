#pragma once

#include <vector>

#include "ops/linear/families.hpp"

namespace warpfit::ops {

/// The family's plain products, each followed by a rotary pass, and those of its kernels that rotate by themselves.
[[nodiscard]] LinearOffer offer_rotated(const LinearFamily& family, const LinearProblem& problem, const Device& device);

template <LinearFamily (*Make)()>
[[nodiscard]] LinearFamily with_rotation() {
  LinearFamily family = Make();
  family.offer = [](const LinearProblem& problem, const Device& device) {
    return problem.rotation ? offer_rotated(Make(), problem, device) : Make().offer(problem, device);
  };
  return family;
}

/// These families, which need not know of rotations.
template <LinearFamily (*... Makes)()>
[[nodiscard]] std::vector<LinearFamily> families_with_rotation() {
  return {with_rotation<Makes>()...};
}

}  // namespace warpfit::ops
