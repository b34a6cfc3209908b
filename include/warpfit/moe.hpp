#pragma once

#include <cstdint>
#include <optional>

#include "warpfit/grouped.hpp"

namespace warpfit {

inline constexpr std::int64_t kMostExpertsPerToken = 1024;

/// out[t] = sum over j of expert_weights[t, j] * down[e] (activation(gate[e] x[t]) * up[e] x[t]), with e =
/// expert_ids[t, j].
///
/// Each product is rounded to the dtype of `x`, and the last sum is in FP32, in the order of j. So the same call gives
/// the same bits. The host never learns the routing, so a captured graph follows it when it changes.
struct MoeArgs {
  Tensor x;               ///< `[T, H]`
  Tensor expert_ids;      ///< `[T, k]`, int32 or int64. An id outside `[0, E)` contributes zero.
  Tensor expert_weights;  ///< `[T, k]`
  Operand gate_up;        ///< `[E, 2I, H]`, the gate first.
  Operand down;           ///< `[E, H, I]`
  Tensor out;             ///< `[T, H]`; fp16, bf16 or fp32.
  Activation activation = Activation::silu;
  std::optional<Tensor> gate_up_bias{};  ///< `[E, 2I]`
  std::optional<Tensor> down_bias{};     ///< `[E, H]`
  bool interleaved = false;              ///< The gate is the even rows of `gate_up`.
  std::optional<bool> quantize_input{};  ///< For both products, as in `grouped_linear`.
};

/// Sorts the tokens by expert, runs two grouped products, and sums. Scratch memory comes from the allocator.
WARPFIT_API void moe(const MoeArgs& args, Stream stream = nullptr);

}  // namespace warpfit
