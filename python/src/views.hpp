#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "torch.hpp"
#include "warpfit/linear.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::python {

/// `all` adds integer and boolean tensors, and `quantized` adds uint8, as pairs of FP4 values.
enum class Kinds : std::uint8_t { floats, all, quantized };

/// A torch tensor's memory as it lies. Anything that has no such view gets an error that says `name`.
[[nodiscard]] Tensor view_of(nb::handle tensor, std::string_view name, Kinds kinds = Kinds::floats);
/// Empty for None.
[[nodiscard]] std::optional<Tensor> optional_view_of(nb::handle tensor, std::string_view name);
/// Empty for what has no view, such as a sparse, nested or meta tensor.
[[nodiscard]] std::optional<Tensor> try_view_of(nb::handle tensor, Kinds kinds = Kinds::floats);

/// A dense gradient that Python asks for by its `torch.dtype`. Both members are empty if that is None.
struct NewGradient {
  NewGradient(nb::handle dtype, std::span<const std::int64_t> shape, int device);
  nb::object tensor = nb::none();
  std::optional<Tensor> view;
};

/// The tuple that goes with quantised data in Python.
struct ScalingParts {
  explicit ScalingParts(nb::handle tuple);
  nb::handle scales;
  nb::handle global_scale;
  Format format;
};

/// Reads the inputs of one call. It copies negated or misaligned tensors and scattered rows, and holds the copies.
class Inputs {
 public:
  /// The operation takes any strides in tensors of up to `strided_rank` axes.
  explicit Inputs(int strided_rank = 2) : strided_rank_(strided_rank) {}

  [[nodiscard]] Tensor read(nb::handle tensor, std::string_view name, Kinds kinds = Kinds::floats);
  [[nodiscard]] std::optional<Tensor> read_optional(nb::handle tensor, std::string_view name,
                                                    Kinds kinds = Kinds::floats);
  /// For operations that take any strides in one launch: it leaves scattered rows.
  [[nodiscard]] Tensor read_strided(nb::handle tensor, std::string_view name, Kinds kinds = Kinds::floats);
  /// Quantised unless `scaling` is None.
  [[nodiscard]] Operand read_operand(nb::handle values, nb::handle scaling, std::string_view name);
  /// `read`, when the caller already has the tensor's view.
  [[nodiscard]] Tensor admit(nb::handle tensor, const Tensor& view);

 private:
  [[nodiscard]] Tensor keep(nb::object copy, DType dtype);
  [[nodiscard]] Tensor readable(nb::handle tensor, const Tensor& view);

  int strided_rank_;
  std::vector<nb::object> copies_;
};

}  // namespace warpfit::python
