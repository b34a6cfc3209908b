#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ops/attention/cpu/passes.hpp"
#include "ops/attention/cpu/scores.hpp"
#include "ops/attention/cpu/softmax.hpp"

namespace warpfit::ops::cpu {
namespace {

/// Goes over a block's keys twice. The first time finds each query's softmax, and the mean of the gradients by its
/// probabilities. `lse` and `out` hold both, but rounded: this family is the reference, so it spends two more products.
class Backward {
 public:
  explicit Backward(const AttentionCall& call)
      : call_(call),
        wanted_(*call.gradients),
        scores_(call),
        grad_out_(most_queries(call), call.v.columns()),
        grad_pairs_(most_queries(call), most_keys(call)),
        grad_q_(most_queries(call), call.q.columns()),
        grad_k_(wanted_.k ? call.k.rows() : 0, call.k.columns()),
        grad_v_(wanted_.v ? call.v.rows() : 0, call.v.columns()),
        grad_sinks_(wanted_.sinks ? call.q.heads() : 0),
        grad_mask_(wanted_.mask ? call.mask->batch() * call.mask->heads() * call.mask->rows() * call.mask->columns()
                                : 0) {}

  void run() {
    if (wanted_.q && call_.q_offsets) fill(*wanted_.q, 0);  // Some rows may belong to no sequence.
    for (std::int64_t kv_head = 0; kv_head < call_.k.heads(); ++kv_head) {
      // With a batch of 1, k and v are shared by all the sequences, or packed.
      const bool is_shared = call_.k.batch() == 1;
      for (std::int64_t index = 0; index < call_.sequences; ++index) {
        run_sequence(Sequence(call_, index), kv_head);
        if (!is_shared) flush_keys(index, kv_head);
      }
      if (is_shared) flush_keys(0, kv_head);
    }
    write_sums();
  }

  void run(std::vector<Piece> pieces) {
    const auto keys_of = [&](const Piece& it) {
      return std::pair{call_.k.batch() == 1 ? 0 : it.sequence, it.head / call_.group()};
    };
    std::ranges::stable_sort(pieces, {}, keys_of);
    for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
      run_block({Sequence(call_, piece->sequence), piece->head, {piece->first, piece->count}});
      const auto keys = keys_of(*piece);
      if (piece + 1 == pieces.end() || keys_of(piece[1]) != keys) flush_keys(keys.first, keys.second);
    }
    write_sums();
  }

 private:
  void write_sums() const {
    for (std::int64_t head = 0; head < std::ssize(grad_sinks_); ++head) {
      write_row(*wanted_.sinks, 0, head, 0, std::array{grad_sinks_[head]});
    }
    if (!grad_mask_.empty()) write_mask(*wanted_.mask);
  }

  void run_block(const QueryBlock& block) {
    block.sequence.read_queries(wanted_.out, block.head, block.queries.first, grad_out_.tile(block.queries.count));
    find_means(block);
    add_gradients(block);
  }

  void run_sequence(const Sequence& sequence, std::int64_t kv_head) {
    for (std::int64_t head = kv_head * call_.group(); head < (kv_head + 1) * call_.group(); ++head) {
      for_each_piece({0, sequence.queries().count}, kTileQueries,
                     [&](Range queries) { run_block({sequence, head, queries}); });
    }
  }

  /// By the probabilities from before dropout.
  Tile gradients_by_probabilities(const Tile& scores) {
    const Tile gradients = grad_pairs_.tile(scores.rows, scores.columns);
    set_to_dots(gradients, grad_out_.tile(scores.rows), scores_.v());
    scores_.drop(gradients);
    return gradients;
  }

  void find_means(const QueryBlock& block) {
    rows_.assign(block.queries.count, OnlineSoftmax(call_, block.head));
    means_.assign(block.queries.count, 0);
    scores_.for_each_tile(block, [&](Range /*keys*/, const Tile& weights) {
      const Tile gradients = gradients_by_probabilities(weights);
      for (std::int64_t i = 0; i < weights.rows; ++i) {
        double mean = means_[i] * rows_[i].absorb(weights[i]);
        for (std::int64_t j = 0; j < weights.columns; ++j) mean += weights[i][j] * gradients[i][j];
        means_[i] = mean;
      }
    });
    for (std::int64_t i = 0; i < block.queries.count; ++i) {
      const std::int64_t row = block.sequence.queries().first + block.queries.first + i;
      const double normalizer = rows_[i].normalizer();
      // The derivative of lse by a score is its probability, so its gradient only moves the mean. That of a query with
      // no key is often NaN, and must reach nothing.
      const bool has_lse = wanted_.lse && normalizer != 0;
      means_[i] =
          means_[i] * normalizer - (has_lse ? real_at(*wanted_.lse, block.sequence.index(), block.head, row) : 0);
      if (wanted_.sinks) grad_sinks_[block.head] -= rows_[i].sink_weight() * normalizer * means_[i];
    }
  }

  void add_gradients(const QueryBlock& block) {
    const Tile grad_q = grad_q_.tile(block.queries.count);
    grad_q.clear();
    scores_.for_each_tile(block, [&](Range keys, const Tile& probabilities) {
      const Tile gradients = gradients_by_probabilities(probabilities);
      for (std::int64_t i = 0; i < gradients.rows; ++i) through_softmax(i, probabilities[i], gradients[i]);
      scores_.drop(probabilities);
      scores_.backward(gradients, grad_mask_);

      const auto sums = [&](const TileBuffer& buffer) {
        return buffer.tile(call_.k.rows()).slice(block.sequence.keys().first + keys.first, keys.count);
      };
      if (wanted_.v) add_transposed_product(sums(grad_v_), probabilities, grad_out_.tile(gradients.rows));
      if (wanted_.k) add_transposed_product(sums(grad_k_), gradients, scores_.q());
      if (wanted_.q) add_product(grad_q, gradients, scores_.k());
    });
    const std::int64_t first = block.sequence.queries().first + block.queries.first;
    for (std::int64_t i = 0; wanted_.q && i < grad_q.rows; ++i) {
      write_row(*wanted_.q, block.sequence.index(), block.head, first + i, grad_q[i], call_.scale);
    }
  }

  /// Turns a query's scores into probabilities, and the gradients by those into gradients by the scores.
  void through_softmax(std::int64_t i, std::span<double> scores, std::span<double> gradients) const {
    exponentiate(scores, rows_[i].shift());
    const double normalizer = rows_[i].normalizer();
    const double mean = means_[i];
    for (std::size_t j = 0; j < scores.size(); ++j) {
      scores[j] *= normalizer;
      gradients[j] = scores[j] * (gradients[j] - mean);
    }
  }

  void flush_keys(std::int64_t batch, std::int64_t kv_head) const {
    const auto flush = [&](const HeadGrid& grid, const TileBuffer& buffer, double factor) {
      const Tile sums = buffer.tile(grid.rows());
      for (std::int64_t row = 0; row < sums.rows; ++row) write_row(grid, batch, kv_head, row, sums[row], factor);
      sums.clear();
    };
    if (wanted_.k) flush(*wanted_.k, grad_k_, call_.scale);
    if (wanted_.v) flush(*wanted_.v, grad_v_, 1);
  }

  void write_mask(const HeadGrid& grid) const {
    for (std::int64_t line = 0; line < grid.batch() * grid.heads() * grid.rows(); ++line) {
      const std::int64_t plane = line / grid.rows();
      write_row(grid, plane / grid.heads(), plane % grid.heads(), line % grid.rows(),
                std::span(grad_mask_).subspan(line * grid.columns(), grid.columns()));
    }
  }

  const AttentionCall& call_;
  const AttentionGradients& wanted_;
  Scores scores_;
  TileBuffer grad_out_;
  TileBuffer grad_pairs_;
  TileBuffer grad_q_;
  TileBuffer grad_k_;  ///< This and `grad_v_` hold one KV head of one batch.
  TileBuffer grad_v_;
  std::vector<double> grad_sinks_;
  std::vector<double> grad_mask_;
  std::vector<OnlineSoftmax> rows_;
  std::vector<double> means_;
};

}  // namespace

void differentiate(const AttentionCall& call) { Backward(call).run(); }

void differentiate_pieces(const AttentionCall& call, std::span<const Piece> pieces) {
  Backward(call).run({pieces.begin(), pieces.end()});
}

}  // namespace warpfit::ops::cpu
