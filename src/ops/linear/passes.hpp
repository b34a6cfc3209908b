#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "jit/kernel.hpp"
#include "ops/linear/problem.hpp"

namespace warpfit::ops {

/// What a GEMM kernel can take as it is, beyond aligned row-major operands.
struct Abilities {
  bool transposed_x = false;
  bool transposed_weight = false;
  bool rounds_x = false;
  bool any_x_scales = false;
  bool partial_vectors = false;  ///< K may end inside a vector of 16 bytes.
};

/// The passes that turn any operands into ones that a GEMM can read, and round x to FP8 where the call asks.
/// Most calls need none.
class OperandPasses {
 public:
  OperandPasses(const LinearProblem& problem, Abilities abilities, FeatureSet features);

  // The operands as the GEMM sees them.
  [[nodiscard]] DType x_dtype() const { return x_pass_ == Pass::round ? DType::e4m3 : problem_.x.values.dtype; }
  [[nodiscard]] bool x_transposed() const { return x_transposed_; }
  [[nodiscard]] bool weight_transposed() const { return weight_transposed_; }

  [[nodiscard]] std::string description() const;
  [[nodiscard]] double estimated_us(const Device& device) const;
  [[nodiscard]] std::vector<jit::Source> sources() const;
  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& call) const;
  /// Launches the passes, and returns the call on their results.
  [[nodiscard]] LinearCall launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
                                  Stream stream) const;

 private:
  enum class Pass : std::uint8_t { none, repack, round };

  /// Points `call` at the passes' results in `workspace`, and returns the bytes that they take.
  std::size_t place(LinearCall& call, void* workspace) const;
  [[nodiscard]] bool repacks() const { return x_pass_ == Pass::repack || weight_pass_ == Pass::repack; }

  LinearProblem problem_;
  FeatureSet features_;
  Pass x_pass_ = Pass::none;
  Pass weight_pass_ = Pass::none;
  bool gathers_scales_ = false;
  bool x_transposed_ = false;
  bool weight_transposed_ = false;
};

}  // namespace warpfit::ops
