#include "ops/attention/cpu/scores.hpp"

#include <algorithm>
#include <cmath>

#include "ops/attention/cpu/softmax.hpp"

namespace warpfit::ops::cpu {
namespace {

/// A tile's row in FP32, which is what a score function's reals are.
class Floats {
 public:
  explicit Floats(std::span<const double> row) : count_(row.size()) {
    std::ranges::transform(row, values_.begin(), [](double value) { return static_cast<float>(value); });
  }
  [[nodiscard]] std::span<float> values() { return std::span(values_).first(count_); }

 private:
  std::array<float, kTileKeys> values_{};
  std::size_t count_;
};

kernels::DropoutPattern pattern_of(const AttentionCall& call) {
  const auto state = [&](int word) {
    return call.dropout_state ? static_cast<std::uint64_t>(integer_at(*call.dropout_state, word)) : 0;
  };
  return {call.dropout, call.seed + state(0), call.offset + state(1)};
}

TileBuffer pairs_if(bool needed, const AttentionCall& call) {
  return {needed ? most_queries(call) : 0, most_keys(call)};
}

Coverage coverage_at(const AttentionCall& call, std::int64_t batch, std::int64_t head, std::int64_t query,
                     std::int64_t key) {
  return static_cast<Coverage>(*call.blocks->address(batch, head, query / call.block_queries, key / call.block_keys));
}

/// Whether the block table may keep a pair of a tile, for which `mask_mod` gives these `answers`.
bool keeps_any(const AttentionCall& call, const expr::Tile& tile, expr::Coverage answers) {
  bool any = false;
  for_each_piece({tile.first_query, tile.end_query - tile.first_query}, call.block_queries, [&](Range queries) {
    for_each_piece({tile.first_key, tile.end_key - tile.first_key}, call.block_keys, [&](Range keys) {
      const Coverage coverage = coverage_at(call, tile.batch, tile.head, queries.first, keys.first);
      any = any || coverage == Coverage::full || (coverage == Coverage::partial && answers != expr::Coverage::empty);
    });
  });
  return any;
}

/// Adds a row of gradients to dense sums that are shaped as the mask, along whose axes of size 1 they pile up.
void add_to_mask(const HeadGrid& mask, const expr::Row& row, std::span<const double> gradients,
                 std::span<double> sums) {
  const auto along = [&](int axis, std::int64_t index) { return mask.shape.at(axis) > 1 ? index : 0; };
  const std::int64_t line =
      (along(0, row.batch) * mask.heads() + along(1, row.head)) * mask.rows() + along(2, row.query);
  for (std::int64_t j = 0; j < std::ssize(gradients); ++j) {
    sums[line * mask.columns() + along(3, row.first_key + j)] += gradients[j];
  }
}

}  // namespace

double descale_at(const std::optional<HeadGrid>& descale, std::int64_t batch, std::int64_t kv_head) {
  return descale ? real_at(*descale, batch, kv_head) : 1;
}

Scores::Scores(const AttentionCall& call)
    : call_(call),
      q_(most_queries(call), call.q.columns()),
      k_(most_keys(call), call.k.columns()),
      v_(most_keys(call), call.v.columns()),
      scores_(pairs_if(true, call)),
      cap_slopes_(pairs_if(call.gradients && call.softcap > 0, call)),
      unmodified_(pairs_if(call.gradients && call.score_mod != nullptr, call)),
      factors_(pairs_if(call.dropout > 0, call)) {
  if (call.score_mod) score_mod_.emplace(*call.score_mod);
  if (call.mask_mod) mask_mod_.emplace(*call.mask_mod);
  if (call.dropout > 0) dropout_ = pattern_of(call);
}

expr::Row Scores::row_of(std::int64_t i) const {
  return {block_->sequence.index(), block_->head, block_->queries.first + i, keys_.first};
}

void Scores::start(const QueryBlock& block) {
  block_ = &block;
  const std::int64_t batch = block.sequence.index();
  const std::int64_t kv_head = block.head / call_.group();
  scale_ = call_.scale * descale_at(call_.q_descale, batch, kv_head) * descale_at(call_.k_descale, batch, kv_head);
  slope_ = call_.alibi_slopes ? real_at(*call_.alibi_slopes, batch, block.head) : 0;
  block.sequence.read_queries(call_.q, block.head, block.queries.first, q());
}

bool Scores::load(Range keys) {
  const auto& [sequence, head, queries] = *block_;
  const expr::Tile tile{sequence.index(), head, queries.first, queries.end(), keys.first, keys.end()};
  const expr::Coverage answers = call_.mask_mod ? expr::classify(*call_.mask_mod, tile) : expr::Coverage::full;
  if (call_.blocks ? !keeps_any(call_, tile, answers) : answers == expr::Coverage::empty) return false;
  needs_mask_mod_ = answers != expr::Coverage::full;
  keys_ = keys;
  has_factors_ = false;
  sequence.read_keys(call_.k, head / call_.group(), keys.first, k());
  sequence.read_keys(call_.v, head / call_.group(), keys.first, v());
  return true;
}

Tile Scores::compute() {
  const Tile scores = scores_.tile(block_->queries.count, keys_.count);
  set_to_dots(scores, q(), k());
  for (std::int64_t i = 0; i < scores.rows; ++i) {
    modify(i, scores[i]);
    hide(i, scores[i]);
  }
  return scores;
}

void Scores::modify(std::int64_t i, std::span<double> scores) {
  const expr::Row row = row_of(i);
  const std::int64_t count = keys_.count;
  for (double& score : scores) score *= scale_;
  if (call_.softcap > 0) {
    for (std::int64_t j = 0; j < count; ++j) {
      const double capped = std::tanh(scores[j] / call_.softcap);
      scores[j] = call_.softcap * capped;
      if (call_.gradients) cap_slopes_.tile(i + 1)[i][j] = 1 - capped * capped;
    }
  }
  if (call_.alibi_slopes) {
    const std::int64_t place = block_->sequence.place_of(row.query) - keys_.first;
    for (std::int64_t j = 0; j < count; ++j) scores[j] -= slope_ * static_cast<double>(std::abs(place - j));
  }
  if (call_.mask && call_.mask->dtype != DType::boolean) {
    const std::span<double> biases = biases_.tile(1, count)[0];
    read_row(*call_.mask, row.batch, row.head, row.query, row.first_key, biases);
    for (std::int64_t j = 0; j < count; ++j) scores[j] += biases[j];
  }
  if (score_mod_) {
    if (call_.gradients) std::ranges::copy(scores, unmodified_.tile(i + 1)[i].begin());
    Floats floats(scores);
    score_mod_->modify(row, floats.values());
    std::ranges::copy(floats.values(), scores.begin());
  }
}

void Scores::hide(std::int64_t i, std::span<double> scores) {
  const expr::Row row = row_of(i);
  const std::int64_t count = keys_.count;
  const Range band = block_->sequence.band_of({row.query, 1});
  const auto within = [&](std::int64_t key) { return std::clamp<std::int64_t>(key - keys_.first, 0, count); };
  std::ranges::fill(scores.first(within(band.first)), kMinusInfinity);
  std::ranges::fill(scores.subspan(within(band.end())), kMinusInfinity);
  if (call_.mask && call_.mask->dtype == DType::boolean) {
    const std::byte* keep = call_.mask->address(row.batch, row.head, row.query, row.first_key);
    const std::int64_t step = call_.mask->strides[3];
    for (std::int64_t j = 0; j < count; ++j) scores[j] = keep[j * step] == std::byte{} ? kMinusInfinity : scores[j];
  }
  if (!needs_mask_mod_ && !call_.blocks) return;
  std::array<std::uint8_t, kTileKeys> keep{};
  keep.fill(1);
  if (needs_mask_mod_) mask_mod_->mask(row, std::span(keep).first(count));
  if (call_.blocks) {
    for_each_piece(keys_, call_.block_keys, [&](Range keys) {
      const Coverage coverage = coverage_at(call_, row.batch, row.head, row.query, keys.first);
      if (coverage == Coverage::partial) return;
      std::fill_n(&keep.at(keys.first - keys_.first), keys.count, coverage == Coverage::full ? 1 : 0);
    });
  }
  for (std::int64_t j = 0; j < count; ++j) scores[j] = keep[j] == 0 ? kMinusInfinity : scores[j];
}

void Scores::drop(const Tile& pairs) {
  if (!dropout_) return;
  const Tile factors = factors_.tile(pairs.rows, pairs.columns);
  for (std::int64_t i = 0; i < pairs.rows; ++i) {
    const expr::Row row = row_of(i);
    for (std::int64_t j = 0; j < pairs.columns; ++j) {
      if (!has_factors_) factors[i][j] = dropout_->factor(row.batch, row.head, row.query, row.first_key + j);
      pairs[i][j] *= factors[i][j];
    }
  }
  has_factors_ = true;
}

void Scores::backward(const Tile& gradients, std::span<double> mask_sums) {
  for (std::int64_t i = 0; i < gradients.rows; ++i) {
    const std::span<double> row = gradients[i];
    if (score_mod_) {
      Floats floats(row);
      score_mod_->backward(row_of(i), Floats(unmodified_.tile(i + 1, keys_.count)[i]).values(), floats.values());
      std::ranges::copy(floats.values(), row.begin());
    }
    if (!mask_sums.empty()) add_to_mask(*call_.mask, row_of(i), row, mask_sums);
    if (call_.softcap > 0) {
      const std::span<const double> slopes = cap_slopes_.tile(i + 1)[i];
      for (std::size_t j = 0; j < row.size(); ++j) row[j] *= slopes[j];
    }
  }
}

}  // namespace warpfit::ops::cpu
