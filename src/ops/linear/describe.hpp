#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ops/checks.hpp"
#include "ops/explanation.hpp"
#include "warpfit/device.hpp"
#include "warpfit/grouped.hpp"

namespace warpfit::ops {

/// A linear call told by its sizes, as the command line and Python's `explain` take it.
struct LinearShape {
  std::int64_t m = 0;
  std::int64_t n = 0;  ///< The weight's rows; a gated output has half as many columns.
  std::int64_t k = 0;
  DType dtype = DType::bf16;
  std::optional<Format> format{};  ///< Of the weight. FP8 has 128x128 blocks with FP32 scales.
  Activation activation = Activation::none;
  bool gated = false;
  bool bias = false;
  bool residual = false;
  std::optional<bool> quantize_input{};
};

/// A grouped_linear call. `m` counts all the rows of x, or when `masked` those that each group has room for.
struct GroupedShape {
  LinearShape product;  ///< With no residual.
  std::int64_t groups = 0;
  bool masked = false;
  std::optional<std::int64_t> expected_rows{};
  bool interleaved = false;
};

/// Throws `Error` unless it is from 1 to `most`.
void check_size(std::string_view name, std::int64_t size, std::int64_t most = kLargestSize);

/// These ignore case and punctuation, and know the usual aliases ("float16", "torch.bfloat16", "swish").
[[nodiscard]] DType dtype_named(std::string_view name);
[[nodiscard]] Format format_named(std::string_view name);
[[nodiscard]] Activation activation_named(std::string_view name);

/// Such as "12 x 1024 x 512, bf16, fp8 weights".
[[nodiscard]] std::string in_words(const LinearShape& shape);
[[nodiscard]] std::string in_words(const GroupedShape& shape);

/// Dense arguments with null data: enough to plan, or to be given memory.
[[nodiscard]] LinearArgs args_for(const LinearShape& shape, int device = kHost);
[[nodiscard]] GroupedLinearArgs args_for(const GroupedShape& shape, int device = kHost);
/// A dense weight in that format, which stands for `plain`.
[[nodiscard]] Operand weight_like(const Tensor& plain, std::optional<Format> format);

[[nodiscard]] Explanation explain(const LinearShape& shape, const Machines& machines);
[[nodiscard]] Explanation explain(const GroupedShape& shape, const Machines& machines);

}  // namespace warpfit::ops
