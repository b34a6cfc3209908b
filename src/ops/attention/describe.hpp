#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ops/explanation.hpp"
#include "ops/work.hpp"
#include "warpfit/attention.hpp"

namespace warpfit::ops {

struct AttentionProblem;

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
  std::optional<expr::Function> score_mod{};  ///< These capture nothing.
  std::optional<expr::Function> mask_mod{};
};

/// As `dtype_named`, and also "fp8".
[[nodiscard]] DType attention_dtype_named(std::string_view name);

/// These throw `Error`, naming the size that is wrong.
[[nodiscard]] std::string in_words(const AttentionShape& shape);
[[nodiscard]] Explanation explain(const AttentionShape& shape, const Machines& machines);
[[nodiscard]] AttentionProblem problem_of(const AttentionShape& shape);
[[nodiscard]] Job job_for(const AttentionShape& shape);

/// Its other sizes are decoding and a long prompt, which for a backward call include the forward ones.
[[nodiscard]] Job job_for(const AttentionProblem& problem);

}  // namespace warpfit::ops
