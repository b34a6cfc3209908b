#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "jit/kernel.hpp"
#include "ops/compiled/stack.hpp"
#include "ops/linear/problem.hpp"

namespace warpfit::ops {

/// What a GEMM kernel can take as it is, beyond aligned row-major operands.
struct Abilities {
  bool transposed_x = false;
  bool transposed_weight = false;
  bool rounds_x = false;
  bool any_x_scales = false;
  bool partial_vectors = false;  ///< K may end inside a vector of 16 bytes.
  /// The bytes that must divide the start and length of each row of the weight's 1x32 or 1x16 scales, which are then
  /// adjacent along K. With 0, any strides will do.
  std::uint8_t scale_alignment = 0;
  /// Asks for a weight with such scales to be decoded whole to x's type first. It is ignored unless that is exact.
  bool decoded_weight = false;
  /// Asks for x in the order in which wgmma meets an FP4 weight. It is ignored if x needs another pass.
  bool ordered_x = false;
};

[[nodiscard]] Stacking stacking_of_x(const LinearCall& call);

/// The type in which a GEMM meets x. Beside a weight with 1x32 or 1x16 scales, a quantised or rounded x is decoded to
/// bf16, which is exact. A chip without it gets fp16 where that is exact too, and otherwise cannot take the call.
[[nodiscard]] DType gemm_x_dtype(const LinearProblem& problem, FeatureSet features);

/// The passes that turn any operands into ones that a GEMM can read, and round x where the call asks. Most calls
/// need none. By `depth`, operands that may be transposed always are.
class OperandPasses {
 public:
  OperandPasses(const LinearProblem& problem, Abilities abilities, FeatureSet features);

  // The operands as the GEMM sees them.
  [[nodiscard]] const LinearProblem& problem() const { return result_; }
  [[nodiscard]] DType x_dtype() const { return result_.x.values.dtype; }
  [[nodiscard]] bool x_transposed() const { return x_transposed_; }
  [[nodiscard]] bool x_ordered() const { return x_pass_ == Pass::order; }
  [[nodiscard]] bool weight_transposed() const { return weight_transposed_; }

  [[nodiscard]] std::string description() const;
  [[nodiscard]] double estimated_us(const Device& device) const;
  [[nodiscard]] std::vector<jit::Source> sources() const;
  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& call) const;
  /// Launches the passes, and returns the call on their results. Global scales stay, even on a decoded operand.
  [[nodiscard]] LinearCall launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
                                  Stream stream) const;

 private:
  enum class Pass : std::uint8_t { none, repack, round, round_through, decode, order };

  void choose_for_x(Abilities abilities);
  void choose_for_weight(Abilities abilities);
  /// Points `call` at the passes' results in `workspace`, and returns the bytes that they take.
  std::size_t place(LinearCall& call, void* workspace) const;
  void launch_repack(const jit::Kernel& kernel, const LinearCall& call, const LinearCall& placed, Stream stream) const;
  [[nodiscard]] bool repacks() const {
    return x_pass_ == Pass::repack || weight_pass_ == Pass::repack || repacks_scales_;
  }

  LinearProblem problem_;
  LinearProblem result_;
  FeatureSet features_;
  Pass x_pass_ = Pass::none;
  Pass weight_pass_ = Pass::none;
  bool gathers_scales_ = false;  ///< x's.
  bool repacks_scales_ = false;  ///< The weight's.
  bool x_transposed_ = false;
  bool weight_transposed_ = false;
};

}  // namespace warpfit::ops
