#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ops/linear/describe.hpp"
#include "warpfit/attention.hpp"

namespace warpfit::ops {

/// An attention call told by its sizes, as the command line takes it.
struct AttentionShape {
  std::optional<std::int64_t> batch;  ///< Empty is 1.
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> kv_heads;  ///< Empty is `heads`.
  std::optional<std::int64_t> seq;
  std::optional<std::int64_t> kv_seq;  ///< Empty is `seq`.
  std::optional<std::int64_t> head_dim;
  DType dtype = DType::bf16;
  bool causal = false;
  Window window;
  bool backward = false;
};

/// As `dtype_named`, and also "fp8".
[[nodiscard]] DType attention_dtype_named(std::string_view name);

/// These two throw `Error`, naming the size that is wrong. The explanation has no `shape`, so its JSON needs another
/// "op" and "problem".
[[nodiscard]] std::string in_words(const AttentionShape& shape);
[[nodiscard]] Explanation explain(const AttentionShape& shape, const Machines& machines);

}  // namespace warpfit::ops
