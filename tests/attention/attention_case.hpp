#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "attention/reference.hpp"
#include "support/tensors.hpp"
#include "warpfit/attention.hpp"

namespace warpfit::testing {

/// int32 values on a device.
class Indices {
 public:
  Indices(const std::vector<std::int32_t>& values, int device);
  [[nodiscard]] const Tensor& view() const { return view_; }

 private:
  Memory memory_;
  Tensor view_;
};

struct AttentionCase {
  AttentionSizes sizes{};
  DType dtype = DType::bf16;
  Placement placement{};
  AttentionOptions options{};  ///< Those that need no tensor.
  bool sinks = false;
  bool alibi = false;
  std::optional<DType> mask{};  ///< Of `[queries, keys]`.
  unsigned seed = 0;
};

/// Seeded inputs, and outputs that start as NaN.
class AttentionTensors {
 public:
  AttentionTensors(const AttentionCase& spec, int device);

  /// Tests may change the call, and tell the reference through `extra`, which follows every other option.
  AttentionGradArgs args;
  std::function<double(double, const Pair&)> extra = [](double score, const Pair& /*pair*/) { return score; };

  /// Runs forward and, unless it is FP8 or paged, backward.
  void run() const;
  [[nodiscard]] AttentionAnswers expected() const;
  [[nodiscard]] ::testing::AssertionResult is_right() const;
  [[nodiscard]] ::testing::AssertionResult runs_right() const;

  AttentionCase spec;
  TestTensor q, k, v, sinks, slopes, bias;
  TestTensor out, lse, grad_out, grad_lse, grad_q, grad_k, grad_v, grad_sinks, grad_bias;

 private:
  [[nodiscard]] bool has_backward() const;

  Memory keep_;
};

/// Within `dtype`'s last place, or the error of FP32 sums, at the largest expected value or at 1.
[[nodiscard]] ::testing::AssertionResult is_close(const Values& actual, const Values& expected, DType dtype);

}  // namespace warpfit::testing
