#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "warpfit/device.hpp"
#include "warpfit/export.hpp"
#include "warpfit/plan.hpp"
#include "warpfit/quantize.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {

/// `clamped_swiglu` is gpt-oss's, and needs a gate: g sigmoid(1.702 g) (u + 1), with g at most 7 and u within 7 of 0.
enum class Activation : std::uint8_t { none, gelu, gelu_tanh, silu, relu, clamped_swiglu };

using Operand = std::variant<Tensor, Quantized>;

/// Rotates the first `columns` of a product in heads of D, as `rotary` does with pairs that lie D/2 apart.
struct LinearRotary {
  Tensor cos;  ///< `[.., D/2]`, with the leading axes of `x`. A stride of 0 repeats it.
  Tensor sin;  ///< With the shape and dtype of `cos`.
  std::int64_t columns = 0;
};

/// out = activation(x @ weight^T + bias) + residual, summed in FP32 and rounded once.
///
/// Any strides that are not negative will do, and each size is below 2^31. A plain weight has the dtype of `x`; `out`,
/// `bias` and `residual` may each have another. With `pre_activation`, the rest is computed from its rounded values.
/// Unless `quantize_input` says otherwise, `x` is quantised past 64 rows on a chip with FP8 tensor cores.
struct LinearArgs {
  Operand x;                     ///< `[.., K]`
  Operand weight;                ///< `[N, K]`
  Tensor out;                    ///< `[.., N]`, or `[.., N/2]` when gated; fp16, bf16 or fp32.
  std::optional<Tensor> bias{};  ///< `[N]`
  Activation activation = Activation::none;
  bool gated = false;                      ///< activation(first half) x second half
  std::optional<Tensor> residual{};        ///< Shaped as `out`, and may be `out` itself.
  std::optional<bool> quantize_input{};    ///< With a quantised weight. Empty follows the chip and the row count.
  std::optional<Tensor> pre_activation{};  ///< `[.., N]`; receives x @ weight^T + bias for `linear_backward`.
  /// Follows the bias, and excludes an activation, a gate, `residual` and `pre_activation`. A kernel that cannot fuse
  /// it rounds the product first.
  std::optional<LinearRotary> rotary{};
};

/// Each gradient is computed only if its tensor is given. The residual's gradient is `grad_out` itself.
struct LinearGradArgs {
  Tensor grad_out;
  Operand x;
  Operand weight;
  Activation activation = Activation::none;
  bool gated = false;
  std::optional<Tensor> pre_activation{};  ///< Needed with an activation or a gate.
  std::optional<Tensor> grad_x{};
  std::optional<Tensor> grad_weight{};
  std::optional<Tensor> grad_bias{};
};

/// Plans, or looks the plan up, and launches. Scratch memory comes from the allocator.
WARPFIT_API void linear(const LinearArgs& args, Stream stream = nullptr);
WARPFIT_API void linear_backward(const LinearGradArgs& args, Stream stream = nullptr);

/// A decision that can be run. Copies share their kernels, which are compiled by `prepare` or the first `run`.
class WARPFIT_API LinearPlan {
 public:
  struct State;
  explicit LinearPlan(std::shared_ptr<const State> state);

  [[nodiscard]] const Decision& decision() const;
  [[nodiscard]] std::string explanation() const { return decision().explanation(); }
  [[nodiscard]] std::size_t workspace_bytes() const;
  /// Whether `run` can take these arguments, whose row count may differ, within `workspace_bytes()`.
  [[nodiscard]] bool accepts(const LinearArgs& args) const;
  /// Compiles the kernels, or finds them in the cache. Needs no GPU.
  void prepare() const;
  /// If its kernels fail to load, a plan from `plan` gives way to the next family; one from `all_plans` throws.
  void run(const LinearArgs& args, void* workspace, Stream stream = nullptr) const;

 private:
  std::shared_ptr<const State> state_;
};

/// What `linear` would do on `device`, which need not be present. Reads no tensor's memory.
[[nodiscard]] WARPFIT_API LinearPlan plan(const LinearArgs& args, const Device& device = Device::current(),
                                          const Toolchain& toolchain = Toolchain::installed());

/// Every configuration of every family that can run the call, in the planner's order of preference.
[[nodiscard]] WARPFIT_API std::vector<LinearPlan> all_plans(const LinearArgs& args,
                                                            const Device& device = Device::current(),
                                                            const Toolchain& toolchain = Toolchain::installed());

}  // namespace warpfit
