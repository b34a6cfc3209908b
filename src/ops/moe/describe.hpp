#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ops/explanation.hpp"
#include "ops/work.hpp"
#include "warpfit/moe.hpp"

namespace warpfit::ops {

/// A moe call told by its sizes. The defaults are a layer of Qwen3-30B-A3B.
struct MoeShape {
  std::int64_t tokens = 16;
  std::int64_t experts = 128;
  std::int64_t top_k = 8;
  std::int64_t hidden = 2048;
  std::int64_t intermediate = 768;
  DType dtype = DType::bf16;
  std::optional<Format> format{};  ///< Of both weights.
  Activation activation = Activation::silu;
  bool bias = false;
  bool interleaved = false;
  std::optional<bool> quantize_input{};
};

[[nodiscard]] std::string in_words(const MoeShape& shape);

/// Dense arguments with null data: enough to plan, or to be given memory.
[[nodiscard]] MoeArgs args_for(const MoeShape& shape, int device = kHost);

/// Its plans are those of the gated product, and its steps are both products.
[[nodiscard]] Explanation explain(const MoeShape& shape, const Machines& machines);

/// Throws `Error` for a shape that `moe` would refuse.
[[nodiscard]] Job job_for(const MoeShape& shape);
/// For each token count it gives the gated product, and then the one down.
[[nodiscard]] Job job_for(const MoeArgs& args);

}  // namespace warpfit::ops
