#pragma once

#include <string>

#include "kernels/gemm/config.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/wgmma/operands.hpp"

// What the family's two kernels share on the host.
namespace warpfit::ops::wgmma {

/// Up to here an FP8 call is one launch. Every tile of the weight rounds x anew, so more rows get a pass of their own.
inline constexpr int kMostRowsToRoundInside = 64;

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

void add_persistent_candidates(const LinearProblem& problem, const Device& device,
                               planning::Candidates<LinearCall>& candidates);
void add_split_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates);

/// A transposed weight's boxes start along its contiguous axis, where the second half must be aligned too.
[[nodiscard]] inline bool halves_are_aligned(const LinearProblem& problem) {
  return !problem.gated || out_columns(problem) % 8 == 0;
}

/// The shared memory that a block may take if `blocks` of them are to share an SM.
[[nodiscard]] int shared_bytes_for(const Device& device, int blocks);

/// Gives `config` as many stages as fit, unless that is too few.
template <class Config>
[[nodiscard]] bool fit_stages(Config& config, int fewest, int most, int shared_bytes) {
  config.stages = most;
  while (config.stages >= fewest && config.shared_bytes() > shared_bytes) --config.stages;
  return config.stages >= fewest;
}

[[nodiscard]] kernels::EpilogueConfig epilogue_config(const LinearProblem& problem);
[[nodiscard]] std::string literal(const kernels::EpilogueConfig& config);

[[nodiscard]] kernels::EpilogueParams epilogue_params(const LinearCall& call);
[[nodiscard]] kernels::OperandMaps operand_maps(const Matrix& operand, const kernels::TileConfig& tile);

/// Covers the output with tiles, in bands that make `resident` tiles read the fewest bytes.
[[nodiscard]] kernels::Raster raster_of(const Matrix& out, int tile_rows, int tile_columns, double weight_to_x_bytes,
                                        int resident);

}  // namespace warpfit::ops::wgmma
