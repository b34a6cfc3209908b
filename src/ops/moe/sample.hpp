#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/moe/describe.hpp"
#include "ops/sample/accuracy.hpp"
#include "ops/sample/output.hpp"

namespace warpfit::ops {

/// A seeded expert layer, whose tokens choose their experts at random and otherwise in each turn.
class MoeSample {
 public:
  /// The reference takes whole tokens, at least one, until it has made `products`.
  MoeSample(SampleMemory& memory, const MoeShape& shape, const Device& device, std::int64_t products);

  [[nodiscard]] static int turns() { return 16; }
  [[nodiscard]] MoeArgs call(int turn) const;
  void clear_outputs() const { out_.fill_with_nan(); }
  /// Judges the output of `call(0)`.
  [[nodiscard]] Accuracy accuracy() const;

 private:
  /// One of the two products.
  struct Projection {
    OperandLayout layout;
    std::int64_t rows;
    SampleOperand weight;
    std::optional<SampleInput> bias;
  };

  [[nodiscard]] Projection project(SampleMemory& memory, std::int64_t rows, std::int64_t columns);
  [[nodiscard]] std::vector<double> multiply(std::vector<double> x, const Projection& by, int expert) const;
  [[nodiscard]] std::vector<double> expected_row(std::int64_t token) const;

  MoeShape shape_;
  MoeArgs args_;
  bool quantizes_;
  Random random_;
  SampleOperand x_;
  SampleInput weights_;
  Projection gate_up_;
  Projection down_;
  SampleOutput out_;
  std::vector<int> ids_;  ///< Of every turn.
  std::vector<std::int64_t> checked_tokens_;
};

}  // namespace warpfit::ops
