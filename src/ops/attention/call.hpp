#pragma once

#include <cstdint>
#include <optional>

#include "ops/attention/grid.hpp"
#include "ops/checks.hpp"
#include "warpfit/attention.hpp"

namespace warpfit::ops {

/// A side of a window that no pair of indices can pass.
inline constexpr std::int64_t kUnbounded = std::int64_t{1} << 32;

/// Each that is present is written whole: keys that nothing attends get zeros.
struct AttentionGradients {
  HeadGrid out;  ///< This and `lse` are read.
  std::optional<HeadGrid> lse;
  std::optional<HeadGrid> q;
  std::optional<HeadGrid> k;
  std::optional<HeadGrid> v;
  std::optional<HeadGrid> sinks;
  std::optional<HeadGrid> mask;
  bool deterministic = false;
};

/// Validated arguments, which it must not outlive. The values in offsets, lengths and page tables are not validated.
struct AttentionCall {
  HeadGrid q;
  HeadGrid k;
  HeadGrid v;
  HeadGrid out;
  std::optional<HeadGrid> lse;         ///< (batch, head, row)
  std::optional<HeadGrid> max_scores;  ///< (batch, head, row)

  std::int64_t sequences = 0;
  std::int64_t longest_q = 0;  ///< Only the caller's word where there are offsets, lengths or pages.
  std::int64_t longest_kv = 0;
  std::optional<HeadGrid> q_offsets;   ///< (batch)
  std::optional<HeadGrid> kv_offsets;  ///< (batch)
  std::optional<HeadGrid> kv_lengths;  ///< (batch)
  std::optional<HeadGrid> page_table;  ///< (batch, page)

  double scale = 1;
  double softcap = 0;  ///< 0 for none.
  Alignment alignment = Alignment::bottom_right;
  std::int64_t left = kUnbounded;
  std::int64_t right = kUnbounded;       ///< 0 if causal.
  std::optional<HeadGrid> alibi_slopes;  ///< (batch, head)
  std::optional<HeadGrid> sinks;         ///< (1, head)
  std::optional<HeadGrid> mask;
  const expr::Function* score_mod = nullptr;
  const expr::Function* mask_mod = nullptr;
  std::optional<HeadGrid> blocks;
  std::int64_t block_queries = 0;
  std::int64_t block_keys = 0;

  float dropout = 0;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  std::optional<HeadGrid> dropout_state;  ///< (2)

  std::optional<HeadGrid> q_descale;  ///< (batch, KV head)
  std::optional<HeadGrid> k_descale;
  std::optional<HeadGrid> v_descale;

  std::optional<AttentionGradients> gradients;  ///< In a backward call, which only reads `out` and `lse`.
  int device = kHost;

  /// How many query heads share a KV head.
  [[nodiscard]] std::int64_t group() const { return k.heads() == 0 ? 1 : q.heads() / k.heads(); }
  /// The most keys that a sequence can have.
  [[nodiscard]] std::int64_t kv_capacity() const {
    if (!page_table) return k.rows();
    return k.batch() == 0 ? 0 : page_table->heads() * k.rows();
  }
};

/// These throw `Error`, naming the argument.
[[nodiscard]] AttentionCall call_of(const AttentionArgs& args, Purpose purpose);
[[nodiscard]] AttentionCall call_of(const AttentionGradArgs& args, Purpose purpose);

}  // namespace warpfit::ops
