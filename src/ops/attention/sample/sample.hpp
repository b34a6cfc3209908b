#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/attention/cpu/passes.hpp"
#include "ops/attention/sample/inputs.hpp"
#include "ops/sample/accuracy.hpp"
#include "plan/sample.hpp"

namespace warpfit::ops {

/// A made-up call in either direction, of which the cpu family works out a few pieces of queries. In the backward call
/// that is checked, all other queries have no gradient, so those pieces give the keys' gradients too.
class AttentionSample {
 public:
  struct Effort {
    std::int64_t products = 0;  ///< That the reference's forward pass may take.
    bool rotates_keys = false;
  };

  AttentionSample(SampleMemory& memory, const AttentionProblem& problem, Effort effort,
                  const std::optional<Window>& window = {});

  [[nodiscard]] int turns() const { return inputs_.turns(); }
  /// For timing.
  [[nodiscard]] AttentionCall call(int turn) const;
  [[nodiscard]] const AttentionCall& checked_call() const { return inputs_.tested; }
  void clear_outputs() const;
  /// These judge the results of `checked_call()`.
  [[nodiscard]] Accuracy accuracy() const;
  [[nodiscard]] std::optional<std::string> fault() const;

 private:
  /// What a result's rows count.
  enum class Side : std::uint8_t { queries, keys, heads };

  struct Result {
    std::string_view name;
    Side side;
    ResultGrid tested;
    ReferenceGrid reference;
    double least_scale;  ///< Errors are relative to this, if every value is smaller.
  };

  TwinGrids add_result(std::string_view name, Side side, const Layout& layout, const GridShape& shape,
                       double least_scale);
  void choose_pieces(std::int64_t products);
  void set_up_forward();
  void set_up_backward();
  void add_gradients(const GradientLayouts& layouts);
  void allow_for_functions();
  [[nodiscard]] RowPlace first_row_of(const cpu::Piece& piece) const;
  [[nodiscard]] std::vector<RowPlace> rows_reached(const Result& result) const;
  void judge(const Result& result, Accuracy& accuracy) const;

  SampleMemory* memory_;
  AttentionProblem problem_;
  AttentionInputs inputs_;
  AttentionCall timed_;
  std::vector<cpu::Piece> pieces_;
  std::vector<Result> results_;
  std::vector<ReferenceGrid> forward_results_;  ///< Which a backward call reads.
  double tolerance_;
};

[[nodiscard]] std::unique_ptr<planning::Sample> attention_sample(const AttentionProblem& problem,
                                                                 planning::SampleSize size, int ordinal, Stream stream);

}  // namespace warpfit::ops
