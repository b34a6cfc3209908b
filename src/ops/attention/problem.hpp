#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ops/attention/call.hpp"

namespace warpfit::ops {

inline constexpr std::string_view kAttention = "attention";
inline constexpr std::string_view kAttentionBackward = "attention_backward";

enum class MaskKind : std::uint8_t { none, boolean, additive };

/// Which gradients a backward call reads and writes.
struct GradientLayouts {
  Layout out;
  std::optional<Layout> q;
  std::optional<Layout> k;
  std::optional<Layout> v;
  bool lse = false;
  bool sinks = false;
  bool mask = false;
  bool captured = false;
  bool shared_keys = false;  ///< Several sequences read the same rows of k and v.
  bool deterministic = false;
  bool operator==(const GradientLayouts&) const = default;
};

/// All of a call that planning may depend on: the key of the plan cache. The scale, the cap, the seed and the like are
/// run-time values, and so are the four sizes that are rounded up to buckets, which serve only estimates.
struct AttentionProblem {
  std::int64_t batch = 0;      ///< Bucketed.
  std::int64_t q_length = 0;   ///< Bucketed.
  std::int64_t kv_length = 0;  ///< Bucketed.
  std::int64_t window = 0;     ///< Bucketed: how many keys it has beside the query's own. 0 if it has no left side.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  std::int64_t page_size = 0;  ///< 0 without a page table.
  Layout q;
  Layout k;
  Layout v;
  Layout out;
  bool empty = false;   ///< There is no query, or no key.
  bool causal = false;  ///< Or with any other bound on the right.
  bool packed = false;  ///< With offsets for the queries or the keys.
  bool kv_lengths = false;
  bool softcap = false;
  bool alibi = false;
  bool sinks = false;
  bool dropout = false;
  bool max_scores = false;
  bool blocks = false;
  bool mask_bits = false;  ///< There is room to evaluate its masks before the kernel runs.
  bool unmapped = false;   ///< Only a candidate sets this: its kernels read a boolean mask in every tile.
  MaskKind mask = MaskKind::none;
  DType mask_dtype = DType::boolean;
  std::optional<expr::Structure> score_mod;
  std::optional<expr::Structure> mask_mod;
  std::optional<GradientLayouts> gradients;  ///< Of a backward call.
  bool operator==(const AttentionProblem&) const = default;
};

/// As `row_bucket`, but 1, 2 and 4 are buckets too, since decoding wants kernels of its own.
[[nodiscard]] std::int64_t size_bucket(std::int64_t size);

[[nodiscard]] AttentionProblem problem_of(const AttentionCall& call);
[[nodiscard]] std::size_t hash_of(const AttentionProblem& problem);
[[nodiscard]] std::string in_words(const AttentionProblem& problem);

/// The least memory traffic and arithmetic that the problem needs, if no mask or function empties a tile.
[[nodiscard]] double bytes_of(const AttentionProblem& problem);
[[nodiscard]] double flops_of(const AttentionProblem& problem);

}  // namespace warpfit::ops
