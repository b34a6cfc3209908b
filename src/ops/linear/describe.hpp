#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ops/explanation.hpp"
#include "warpfit/device.hpp"
#include "warpfit/linear.hpp"

namespace warpfit::ops {

/// A linear call told by its sizes, as the command line and Python's `explain` take it.
struct LinearShape {
  std::int64_t m = 0;
  std::int64_t n = 0;  ///< The weight's rows; a gated output has half as many columns.
  std::int64_t k = 0;
  DType dtype = DType::bf16;
  std::optional<Format> format{};  ///< Of the weight, in 128x128 blocks with FP32 scales.
  Activation activation = Activation::none;
  bool gated = false;
  bool bias = false;
  bool residual = false;
  std::optional<bool> quantize_input{};
};

/// These ignore case and punctuation, and know the usual aliases ("float16", "torch.bfloat16", "swish").
[[nodiscard]] DType dtype_named(std::string_view name);
[[nodiscard]] Format format_named(std::string_view name);
[[nodiscard]] Activation activation_named(std::string_view name);

/// Such as "12 x 1024 x 512, bf16, fp8 weights".
[[nodiscard]] std::string in_words(const LinearShape& shape);

/// Dense arguments with null data: enough to plan, or to be given memory.
[[nodiscard]] LinearArgs args_for(const LinearShape& shape, int device = kHost);

[[nodiscard]] Explanation explain(const LinearShape& shape, const Machines& machines);

}  // namespace warpfit::ops
