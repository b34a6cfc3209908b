#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ops/checks.hpp"
#include "ops/linear/problem.hpp"
#include "ops/row_slices.hpp"
#include "ops/scales.hpp"
#include "warpfit/device.hpp"
#include "warpfit/linear.hpp"

namespace warpfit::ops {

/// By default x is quantised when it has more rows than this, on a chip with FP8 tensor cores. With fewer, reading the
/// weight takes the time, and x may as well stay exact.
inline constexpr std::int64_t kMostRowsKeptExact = 64;

/// Of FP8; `rows` are those of one group. No family multiplies the other formats as they are, so rounding x to them
/// would only lose bits.
[[nodiscard]] inline bool quantizes_by_default(const Device& device, Scaling weight, std::int64_t rows) {
  return !is_microscaled(weight) && device.features.has(Feature::fp8_tensor_cores) && rows > kMostRowsKeptExact;
}

[[nodiscard]] ScaledTensor check_operand(Checker& checker, std::string_view name, QuantizedNames parts,
                                         const Operand& operand);

/// What the forward and the backward call have in common, checked.
struct Operands {
  ScaledTensor x;
  ScaledTensor weight;
  bool gated = false;

  /// A grouped weight has rank 3.
  Operands(Checker& checker, const Operand& x_argument, const Operand& weight_argument, Activation activation,
           bool is_gated, int weight_rank = 2);

  [[nodiscard]] std::int64_t n() const { return weight.values.shape[weight.values.rank - 2]; }
  /// Views with the shapes of x @ weight^T and of the output.
  [[nodiscard]] Tensor like_sums() const { return with_columns(x.values, n()); }
  [[nodiscard]] Tensor like_out() const { return with_columns(x.values, gated ? n() / 2 : n()); }

  void check_quantize_input(std::optional<bool> asked) const;
  /// Whether x is to be quantised on that chip.
  [[nodiscard]] bool quantizes_input(std::optional<bool> asked, const Device& device, std::int64_t rows) const;
};

/// Adds the gradient of an operand, if it is given.
void check_gradient(Checker& checker, std::string_view name, const std::optional<Tensor>& gradient,
                    const ScaledTensor& of);

/// Checked `LinearArgs`, which must outlive it, as one call for each slice of their leading axes.
class LinearCalls {
 public:
  LinearCalls(const LinearArgs& args, Purpose purpose);

  [[nodiscard]] int device() const { return args_.out.device; }
  [[nodiscard]] bool empty() const { return is_empty(args_.out); }
  [[nodiscard]] std::int64_t count() const { return slices_.count(); }

  /// Whether x is to be quantised on that chip.
  [[nodiscard]] bool quantizes_input(const Device& device) const;

  /// What a family runs: the whole call, or with `pre_activation` only the product and the bias.
  [[nodiscard]] LinearCall product(std::int64_t slice, bool quantize_input) const;
  /// Runs what `product` leaves, if anything.
  void finish(std::int64_t slice, Stream stream) const;

 private:
  [[nodiscard]] LinearCall whole(std::int64_t slice) const;

  const LinearArgs& args_;
  Operands operands_;
  RowSlices slices_;
};

}  // namespace warpfit::ops
