#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/attention/cudnn/graph.hpp"

namespace warpfit::ops::cudnn {

/// The arguments of attention's graphs. The last two tensors are FP32 scratch of a backward call.
// NOLINTNEXTLINE(cppcoreguidelines-use-enum-class): they are indices.
enum Slot : std::uint8_t {
  kQ,
  kK,
  kV,
  kOut,
  kGradOut,
  kGradQ,
  kGradK,
  kGradV,
  kLse,
  kMeans,
  kGradQSums,
  kScale,
  kSlots
};

/// All that a graph depends on.
struct Signature {
  int ordinal = 0;
  Constant type = 0;
  bool backward = false;
  bool top_left = false;
  std::optional<std::int32_t> left{};
  std::optional<std::int32_t> right{};
  std::array<Axes, kLse> shapes{};
  std::array<Axes, kLse> strides{};
  auto operator<=>(const Signature&) const = default;
};

/// cuDNN runs attention as one kernel only if its graph has exactly the operations that cuDNN's own front end gives it.
[[nodiscard]] Graph attention_graph(const Signature& signature);

}  // namespace warpfit::ops::cudnn
