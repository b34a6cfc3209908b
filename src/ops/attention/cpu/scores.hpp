#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "expr/evaluate.hpp"
#include "expr/tiles.hpp"
#include "kernels/attention/dropout.hpp"
#include "ops/attention/cpu/sequence.hpp"

namespace warpfit::ops::cpu {

/// Up to `kTileQueries` queries of one sequence and head.
struct QueryBlock {
  const Sequence& sequence;
  std::int64_t head;
  Range queries;
};

/// Steps 1 to 6 and 8 of warpfit/attention.hpp, and their derivatives, a tile at a time.
class Scores {
 public:
  explicit Scores(const AttentionCall& call);

  /// Calls `visit(keys, scores)` for each tile of keys that the block may attend. Until it returns, the methods below
  /// are about that tile.
  template <class Visit>
  void for_each_tile(const QueryBlock& block, const Visit& visit) {
    start(block);
    for_each_piece(block.sequence.band_of(block.queries), kTileKeys, [&](Range keys) {
      if (load(keys)) visit(keys, compute());
    });
  }

  [[nodiscard]] Tile q() const { return q_.tile(block_->queries.count); }
  [[nodiscard]] Tile k() const { return k_.tile(keys_.count); }
  [[nodiscard]] Tile v() const { return v_.tile(keys_.count); }

  /// Multiplies a tile of pairs by dropout's factors.
  void drop(const Tile& pairs);
  /// Turns gradients by the scores into gradients by q . k, apart from the scale. Adds to those of the captured
  /// tensors, and to `mask_sums`, which is dense and shaped as the mask, unless it is empty.
  void backward(const Tile& gradients, std::span<double> mask_sums);

 private:
  void start(const QueryBlock& block);
  /// False if `mask_mod` and the block table keep nothing of the tile.
  bool load(Range keys);
  Tile compute();
  void modify(std::int64_t i, std::span<double> scores);
  void hide(std::int64_t i, std::span<double> scores);
  [[nodiscard]] expr::Row row_of(std::int64_t i) const;

  const AttentionCall& call_;
  std::optional<expr::Evaluator> score_mod_;
  std::optional<expr::Evaluator> mask_mod_;
  std::optional<kernels::DropoutPattern> dropout_;

  const QueryBlock* block_ = nullptr;
  double scale_ = 1;  ///< With the descales.
  double slope_ = 0;
  Range keys_;
  bool needs_mask_mod_ = false;
  bool has_factors_ = false;

  TileBuffer q_;
  TileBuffer k_;
  TileBuffer v_;
  TileBuffer scores_;
  TileBuffer cap_slopes_;
  TileBuffer unmodified_;  ///< What `score_mod` was given.
  TileBuffer factors_;
  TileBuffer biases_{1, kTileKeys};
};

/// Of a descale; 1 if it is absent.
[[nodiscard]] double descale_at(const std::optional<HeadGrid>& descale, std::int64_t batch, std::int64_t kv_head);

/// These cut a buffer down to what the call can use.
[[nodiscard]] inline std::int64_t most_queries(const AttentionCall& call) {
  return std::min(kTileQueries, call.q.rows());
}
[[nodiscard]] inline std::int64_t most_keys(const AttentionCall& call) {
  return std::min(kTileKeys, call.kv_capacity());
}

}  // namespace warpfit::ops::cpu
