#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "attention/attention_case.hpp"

namespace warpfit::testing {

/// Integers or booleans on a device.
class Indices {
 public:
  Indices(const Integers& values, int device, DType dtype = DType::int32);
  [[nodiscard]] const Tensor& view() const { return view_; }

 private:
  Memory memory_;
  Tensor view_;
};

enum class Direction : std::uint8_t { forward, backward };

struct ExpectedTensors : AttentionAnswers {
  Bounded grad_mask;
  Bounded grad_learned;
};

/// Seeded inputs, with NaN wherever nothing may be read, and outputs that start as NaN.
class AttentionTensors {
 public:
  AttentionTensors(AttentionCase wanted, int device);

  /// Tests may change the call, and tell the reference through `extra`, which follows every other option.
  AttentionGradArgs args;
  std::function<double(double, const Pair&)> extra = [](double score, const Pair& /*pair*/) { return score; };

  /// The answers of that direction, and of the forward one.
  [[nodiscard]] ExpectedTensors expected(Direction direction) const;
  /// Fills the direction's outputs with NaN. Backward is given the reference's results, so that it is judged alone.
  void prepare(Direction direction, const ExpectedTensors& answers) const;
  [[nodiscard]] ::testing::AssertionResult is_right(Direction direction, const ExpectedTensors& answers) const;
  /// Runs forward and, unless it is FP8 or paged, backward, through the public functions.
  [[nodiscard]] ::testing::AssertionResult runs_right() const;

  AttentionCase spec;
  std::vector<SequenceRows> sequences;
  TestTensor q, k, v, sinks, slopes, bias, learned, q_descale, k_descale, v_descale;
  TestTensor out, lse, max_scores, grad_out, grad_lse, grad_q, grad_k, grad_v, grad_sinks, grad_bias, grad_learned;

 private:
  void fill_inputs();
  void set_sequences();
  void set_mask();
  void set_blocks();
  void set_functions();
  [[nodiscard]] Tensor hold(const Integers& values, DType dtype = DType::int32);

  std::vector<Indices> held_;
  Values added_;  ///< What the mask adds to a score, which is `kHidden` where a boolean one is false.
};

}  // namespace warpfit::testing
