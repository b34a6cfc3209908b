#pragma once

#include <optional>
#include <string>

#include "kernels/gemm/config.hpp"
#include "ops/compiled/cost.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/passes.hpp"

// What the tensor-core families share on the host.
namespace warpfit::ops {

/// Why no tensor-core GEMM takes the problem, if none does.
[[nodiscard]] std::optional<hardware::Refusal> refuse_tensor_cores(const LinearProblem& problem);

/// Operand passes, then one GEMM kernel.
class GemmCandidate : public LinearCandidate {
 public:
  explicit GemmCandidate(const OperandPasses& passes) : passes_(passes) {}

  [[nodiscard]] std::vector<jit::Source> sources() const final;
  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& call) const final;
  void launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace, Stream stream) const final;

 protected:
  [[nodiscard]] const OperandPasses& passes() const { return passes_; }

 private:
  [[nodiscard]] virtual jit::Source gemm_source() const = 0;
  virtual void launch_gemm(const LinearCall& call, const jit::Kernel& kernel, Stream stream) const = 0;

  OperandPasses passes_;
};

/// A transposed weight's copies start along its contiguous axis, where the second half must be aligned too.
[[nodiscard]] inline bool halves_are_aligned(const LinearProblem& problem) {
  return !problem.gated || (out_columns(problem) % 8 == 0 && !problem.interleaved);
}

[[nodiscard]] kernels::EpilogueConfig epilogue_config(const LinearProblem& problem);
[[nodiscard]] std::string literal(const kernels::EpilogueConfig& config);

/// Covers the output with tiles, in bands that make `resident` tiles read the fewest bytes.
[[nodiscard]] kernels::Raster raster_of(const Matrix& out, int tile_rows, int tile_columns, double weight_to_x_bytes,
                                        int resident);

}  // namespace warpfit::ops
