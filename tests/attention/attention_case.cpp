#include "attention/attention_case.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <string_view>
#include <utility>

#include "support/linear_case.hpp"

namespace warpfit::testing {
namespace {

/// The first row and the count.
std::pair<std::int64_t, std::int64_t> range_in(const Integers& offsets, std::int64_t batch, std::int64_t rows) {
  if (offsets.empty()) return {0, rows};
  const std::int64_t first = std::clamp<std::int64_t>(offsets[batch], 0, rows);
  return {first, std::clamp<std::int64_t>(offsets[batch + 1], first, rows) - first};
}

std::pair<std::int64_t, std::int64_t> keys_of(const AttentionCase& spec, std::int64_t batch) {
  auto [first, count] = range_in(spec.kv_offsets, batch, spec.kv_capacity());
  if (!spec.kv_lengths.empty()) count = std::clamp<std::int64_t>(spec.kv_lengths[batch], 0, count);
  return {first, count};
}

}  // namespace

std::int32_t document_of(std::int64_t token) {
  return static_cast<std::int32_t>(token / 400 * 3) + (token % 400 < 37 ? 0 : (token % 400 < 337 ? 1 : 2));
}

Coverage coverage_of(std::int64_t head, std::int64_t row, std::int64_t column) {
  return static_cast<Coverage>((head + row + 2 * column + 1) % 3);
}

DType AttentionCase::result_dtype() const {
  if (fp32_results) return DType::fp32;
  return dtype == DType::e4m3 ? DType::bf16 : dtype;
}

Sizes AttentionCase::shape_of_queries(std::int64_t width) const {
  return {q_offsets.empty() ? sizes.batch : 1, sizes.heads, sizes.queries, width};
}

Sizes AttentionCase::shape_of_keys(std::int64_t width) const {
  if (page_size > 0) return {sizes.batch * pages_per_sequence() + 1, sizes.kv_heads, page_size, width};
  return {kv_offsets.empty() && !shared_keys ? sizes.batch : 1, sizes.kv_heads, sizes.keys, width};
}

Sizes AttentionCase::shape_of_mask() const {
  if (!mask) return {1, 1, 1, 1};
  if (mask_shape == MaskShape::whole) return {sizes.batch, sizes.heads, sizes.queries, kv_capacity()};
  if (mask_shape == MaskShape::keys) return {sizes.batch, 1, 1, kv_capacity()};
  return {1, 1, sizes.queries, kv_capacity()};
}

Integers AttentionCase::page_table() const {
  if (page_size == 0) return {};
  const std::int64_t pages = pages_per_sequence();
  Integers table(sizes.batch * pages);
  std::iota(table.begin(), table.end(), 0);
  std::ranges::shuffle(table, std::mt19937(seed));
  for (std::int64_t i = 0; i < std::ssize(table); ++i) {
    if (i % pages * page_size >= keys_of(*this, i / pages).second) table[i] = INT_MAX;
  }
  return table;
}

std::vector<SequenceRows> AttentionCase::sequences() const {
  const Sizes k_shape = shape_of_keys(1);
  const Integers table = page_table();
  std::vector<SequenceRows> all;
  for (std::int64_t batch = 0; batch < sizes.batch; ++batch) {
    const auto [first_query, queries] = range_in(q_offsets, batch, sizes.queries);
    SequenceRows rows{first_query + (q_offsets.empty() ? batch * sizes.heads * sizes.queries : 0), queries, {}};
    const auto [first_key, keys] = keys_of(*this, batch);
    for (std::int64_t key = 0; key < keys; ++key) {
      const std::int64_t slab =
          page_size > 0 ? table[batch * pages_per_sequence() + key / page_size] : batch % k_shape[0];
      rows.keys.push_back(slab * k_shape[1] * k_shape[2] + (page_size > 0 ? key % page_size : first_key + key));
    }
    all.push_back(std::move(rows));
  }
  return all;
}

std::ostream& operator<<(std::ostream& stream, const AttentionCase& spec) {
  const AttentionSizes& n = spec.sizes;
  const AttentionOptions& options = spec.options;
  stream << "batch=" << n.batch << " heads=" << n.heads << '/' << n.kv_heads << " seq=" << n.queries << '/' << n.keys
         << " head_dim=" << n.width << '/' << n.value_width << ' ' << name_of(spec.dtype) << spec.placement;
  const auto mention = [&](bool present, std::string_view name, const auto&... values) {
    if (present) ((stream << ' ' << name) << ... << values);
  };
  mention(spec.fp8_cache, "fp8_cache");
  mention(spec.fp32_results, "fp32_results");
  mention(spec.repeated_keys, "repeated_keys");
  mention(spec.shared_keys, "shared_keys");
  mention(options.scale.has_value(), "scale=", options.scale.value_or(0));
  mention(options.causal, "causal");
  mention(options.alignment == Alignment::top_left, "top_left");
  mention(options.window.left.has_value(), "left=", options.window.left.value_or(0));
  mention(options.window.right.has_value(), "right=", options.window.right.value_or(0));
  mention(options.softcap.has_value(), "softcap=", options.softcap.value_or(0));
  mention(options.dropout.probability > 0, "dropout=", options.dropout.probability);
  mention(spec.dropout_state, "dropout_state");
  mention(spec.sinks, "sinks");
  mention(spec.alibi, "alibi");
  mention(spec.mask.has_value(), "mask=", name_of(spec.mask.value_or(DType::fp32)),
          ::testing::PrintToString(spec.shape_of_mask()));
  constexpr std::array kScoreFunctions{"", "distance", "learned"};
  constexpr std::array kMaskFunctions{"", "earlier", "documents", "dilated"};
  mention(spec.score_function != ScoreFunction::none,
          "score_mod=", kScoreFunctions.at(static_cast<int>(spec.score_function)));
  mention(spec.mask_function != MaskFunction::none,
          "mask_mod=", kMaskFunctions.at(static_cast<int>(spec.mask_function)));
  mention(spec.block_queries > 0, "blocks=", spec.block_queries, 'x', spec.block_keys);
  mention(!spec.q_offsets.empty(), "q_offsets=", ::testing::PrintToString(spec.q_offsets));
  mention(!spec.kv_offsets.empty(), "kv_offsets=", ::testing::PrintToString(spec.kv_offsets));
  mention(!spec.kv_lengths.empty(), "kv_lengths=", ::testing::PrintToString(spec.kv_lengths));
  mention(options.sequences.longest_q.has_value(), "longest_q=", options.sequences.longest_q.value_or(0));
  mention(options.sequences.longest_kv.has_value(), "longest_kv=", options.sequences.longest_kv.value_or(0));
  mention(spec.page_size > 0, "page_size=", spec.page_size);
  mention(!spec.lse, "no_lse");
  mention(spec.max_scores, "max_scores");
  mention(spec.deterministic, "deterministic");
  return stream;
}

}  // namespace warpfit::testing
