#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <ostream>
#include <random>
#include <variant>

#include "support/tensors.hpp"
#include "warpfit/linear.hpp"

namespace warpfit::testing {

struct OperandCase {
  ops::Scaling scaling = ops::Scaling::none;
  Placement placement{};
  DType scale_dtype = DType::fp32;
  Placement scales_placement{};
};

/// With no dtype, it has the case's.
struct TensorCase {
  std::optional<DType> dtype{};
  Placement placement{};
};

/// bf16, or fp16 in a rehearsal of a chip whose tensor cores would otherwise go untested.
[[nodiscard]] DType usual_dtype();

struct LinearCase {
  Sizes leading;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DType dtype = usual_dtype();
  OperandCase x{};
  OperandCase weight{};
  bool quantize_input = false;
  TensorCase out{};
  std::optional<TensorCase> bias{};
  Activation activation = Activation::none;
  bool gated = false;
  std::optional<TensorCase> residual{};
  bool residual_is_out = false;
  std::optional<TensorCase> pre_activation{};
  bool positive = false;  ///< No value is negative, so rounding errors do not cancel.
};

/// The tensors of a backward call. The gradients that are present are computed.
struct GradCase {
  TensorCase grad_out{};
  std::optional<TensorCase> x = TensorCase{};
  std::optional<TensorCase> weight = TensorCase{};
  std::optional<TensorCase> bias = TensorCase{};
};

std::ostream& operator<<(std::ostream& stream, const Placement& placement);
std::ostream& operator<<(std::ostream& stream, const LinearCase& spec);
std::ostream& operator<<(std::ostream& stream, const GradCase& spec);

using TestOperand = std::variant<TestTensor, TestQuantized>;

/// A case's tensors, with seeded inputs and outputs of NaN.
class LinearTensors {
 public:
  LinearTensors(LinearCase wanted, int device);

  [[nodiscard]] LinearArgs args() const;
  void reset_outputs() const;
  /// Compares the outputs with the reference, from the inputs as they are now. Products of two FP8 operands may lose
  /// `fp8_error` of their terms' size.
  [[nodiscard]] ::testing::AssertionResult is_right(double fp8_error = 0) const;
  /// Runs `linear_backward` on made-up sums, and compares.
  [[nodiscard]] ::testing::AssertionResult backward_is_right(const GradCase& grads);

  LinearCase spec;
  std::mt19937 random{1};
  TestOperand x;
  TestOperand weight;
  TestTensor out;
  std::optional<TestTensor> bias;
  std::optional<TestTensor> residual;
  std::optional<TestTensor> pre_activation;

 private:
  Values residual_values_;
};

}  // namespace warpfit::testing
