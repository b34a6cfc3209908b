#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/attention/problem.hpp"
#include "ops/attention/sample/grids.hpp"

namespace warpfit::ops {

/// A forward call's seeded inputs, with exactly a problem's sizes, types, layouts and options, twice over. Scores are
/// spread by about 2, so that a few keys matter to each query and outputs are not all near 0.
class AttentionInputs {
 public:
  /// Without `window`, one of the problem's span is made up. With `rotates_keys`, k and v have more copies than L2
  /// holds, as a model's layers would.
  AttentionInputs(SampleMemory& memory, const AttentionProblem& problem, const std::optional<Window>& window,
                  bool rotates_keys);

  /// Neither has results yet.
  AttentionCall tested;
  AttentionCall reference;

  template <class Grid>
  void set(Grid AttentionCall::* member, const TwinGrids& grids) {
    tested.*member = grids.tested;
    reference.*member = grids.reference;
  }
  [[nodiscard]] GridMaker& maker() { return maker_; }
  [[nodiscard]] TwinGrids between(const Layout& layout, const GridShape& shape, float low, float high);

  [[nodiscard]] int turns() const { return turns_; }
  void turn_keys(AttentionCall& call, int turn) const;

 private:
  /// Scores are then exact, so that a function with steps takes the same branches on both sides.
  [[nodiscard]] bool is_exact() const { return problem_.score_mod.has_value(); }
  [[nodiscard]] Draw draw(float low, float high);
  [[nodiscard]] TwinGrids integers(const GridShape& shape, const std::vector<std::int32_t>& values);
  /// Gives how many rows the sequences have together.
  std::int64_t pack(std::optional<HeadGrid> AttentionCall::* offsets, std::int64_t longest);
  void add_operands(SampleMemory& memory, bool rotates_keys);
  void add_options();
  void add_function(const expr::Structure& structure, const expr::Function* AttentionCall::* member, bool trains);

  AttentionProblem problem_;
  Random random_;
  GridMaker maker_;
  int turns_ = 1;
  std::array<std::size_t, 2> copy_bytes_{};
  std::vector<std::unique_ptr<expr::Function>> functions_;
};

}  // namespace warpfit::ops
