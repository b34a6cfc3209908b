#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/attention/cudnn/graph.hpp"

namespace warpfit::ops::cudnn {

/// The arguments of attention's graphs. The last two tensors are FP32 scratch of a backward call.
namespace slot {
enum Index : std::uint8_t { q, k, v, out, grad_out, grad_q, grad_k, grad_v, lse, means, grad_q_sums, scale, count };
}  // namespace slot

/// All that a graph depends on.
struct Signature {
  int ordinal = 0;
  Constant type = 0;
  bool backward = false;
  bool top_left = false;
  std::optional<std::int32_t> left{};
  std::optional<std::int32_t> right{};
  std::array<Axes, slot::lse> shapes{};
  std::array<Axes, slot::lse> strides{};
  auto operator<=>(const Signature&) const = default;
};

/// cuDNN runs attention as one kernel only if its graph has exactly the operations that cuDNN's own front end gives it.
[[nodiscard]] Graph attention_graph(const Signature& signature);

}  // namespace warpfit::ops::cudnn
