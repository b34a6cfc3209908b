#pragma once

#include <optional>
#include <variant>

#include "torch.hpp"
#include "views.hpp"

namespace warpfit::python {

[[nodiscard]] inline const Tensor& values_of(const Operand& operand) {
  const auto* quantized = std::get_if<Quantized>(&operand);
  return quantized != nullptr ? quantized->data : std::get<Tensor>(operand);
}

/// Reads a call's tensors until it meets one that is not ordinary and dense.
class EagerInputs {
 public:
  explicit EagerInputs(int strided_rank = 2) : inputs_(strided_rank) {}

  /// Empty for None, and once the call is declined.
  std::optional<Tensor> read(nb::handle tensor, Kinds kinds = Kinds::floats) {
    if (declined_ || tensor.is_none()) return std::nullopt;
    const std::optional<Tensor> view = torch_.is_ordinary_tensor(tensor) ? try_view_of(tensor, kinds) : std::nullopt;
    declined_ = !view;
    if (!view) return std::nullopt;
    needs_grad_ = needs_grad_ || (grad_enabled_ && torch_.requires_grad(tensor));
    return inputs_.admit(tensor, *view);
  }

  /// Here None declines the call too.
  Tensor read_required(nb::handle tensor, Kinds kinds = Kinds::floats) {
    declined_ = declined_ || tensor.is_none();
    return read(tensor, kinds).value_or(Tensor{});
  }

  Operand read_operand(nb::handle values, nb::handle scaling) {
    if (scaling.is_none()) return read_required(values);
    const ScalingParts parts(scaling);
    return Quantized{read_required(values, Kinds::quantized), read_required(parts.scales), parts.format,
                     read(parts.global_scale)};
  }

  [[nodiscard]] bool declined() const { return declined_; }
  /// Of the tensors read so far.
  [[nodiscard]] bool needs_grad() const { return needs_grad_; }

 private:
  const Torch& torch_ = Torch::get();
  Inputs inputs_;
  bool grad_enabled_ = torch_.grad_enabled();
  bool declined_ = false;
  bool needs_grad_ = false;
};

}  // namespace warpfit::python
