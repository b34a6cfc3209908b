#include <array>
#include <vector>

#include "ops/attention/cpu/passes.hpp"
#include "ops/attention/cpu/scores.hpp"
#include "ops/attention/cpu/softmax.hpp"

namespace warpfit::ops::cpu {
namespace {

class Forward {
 public:
  explicit Forward(const AttentionCall& call)
      : call_(call), scores_(call), sums_(most_queries(call), call.v.columns()) {}

  void run(const QueryBlock& block) {
    const Tile sums = sums_.tile(block.queries.count);
    sums.clear();
    rows_.assign(sums.rows, OnlineSoftmax(call_, block.head));
    scores_.for_each_tile(block, [&](Range /*keys*/, const Tile& weights) {
      for (std::int64_t i = 0; i < sums.rows; ++i) {
        const double correction = rows_[i].absorb(weights[i]);
        for (double& sum : sums[i]) sum *= correction;
      }
      scores_.drop(weights);
      add_product(sums, weights, scores_.v());
    });
    write(block, sums);
  }

 private:
  void write(const QueryBlock& block, const Tile& sums) const {
    const std::int64_t batch = block.sequence.index();
    const double descale = descale_at(call_.v_descale, batch, block.head / call_.group());
    for (std::int64_t i = 0; i < sums.rows; ++i) {
      const std::int64_t row = block.sequence.queries().first + block.queries.first + i;
      write_row(call_.out, batch, block.head, row, sums[i], descale * rows_[i].normalizer());
      if (call_.lse) write_row(*call_.lse, batch, block.head, row, std::array{rows_[i].lse()});
      if (call_.max_scores) write_row(*call_.max_scores, batch, block.head, row, std::array{rows_[i].largest_score()});
    }
  }

  const AttentionCall& call_;
  Scores scores_;
  TileBuffer sums_;
  std::vector<OnlineSoftmax> rows_;
};

}  // namespace

void attend(const AttentionCall& call) {
  if (call.q_offsets) {  // Some rows may belong to no sequence.
    fill(call.out, 0);
    if (call.lse) fill(*call.lse, kMinusInfinity);
    if (call.max_scores) fill(*call.max_scores, kMinusInfinity);
  }
  Forward forward(call);
  for (std::int64_t index = 0; index < call.sequences; ++index) {
    const Sequence sequence(call, index);
    for (std::int64_t head = 0; head < call.q.heads(); ++head) {
      for_each_piece({0, sequence.queries().count}, kTileQueries,
                     [&](Range queries) { forward.run({sequence, head, queries}); });
    }
  }
}

void attend_pieces(const AttentionCall& call, std::span<const Piece> pieces) {
  Forward forward(call);
  for (const auto& [index, head, first, count] : pieces) forward.run({Sequence(call, index), head, {first, count}});
}

}  // namespace warpfit::ops::cpu
