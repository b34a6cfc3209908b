#pragma once

#include <optional>
#include <string>

#include "kernels/built_in/staging.hpp"
#include "ops/arena.hpp"
#include "ops/linear/families.hpp"

// What the families that run NVIDIA's block-scaled kernels share: a pass that stages both operands, their kernel, and
// a pass that finishes its FP32 sums unless it can write the output itself. The passes are built in, so the same
// images serve every call, and one verdict covers them.
namespace warpfit::ops {

/// Why the problem cannot be staged with its meaning intact, if it cannot.
[[nodiscard]] std::optional<hardware::Refusal> refuse_staging(const LinearProblem& problem);

/// Why there is no room for the FP32 sums that the finishing pass reads, if there is none.
[[nodiscard]] std::optional<hardware::Refusal> refuse_sums(const LinearProblem& problem);

/// Whether `out` is just the sums, in aligned rows.
[[nodiscard]] bool has_plain_output(const LinearProblem& problem);

/// The most equal parts, up to `most`, into which K can be cut between blocks of scales.
[[nodiscard]] int parts_of_depth(std::int64_t k, int most);

struct StagingChoice {
  bool writes_out = false;  ///< The kernel does; otherwise the finishing pass.
  int most_parts = 1;
};

/// Takes what the passes and the kernel need from the arena.
[[nodiscard]] kernels::StageParams place_staged(const LinearCall& call, const LinearProblem& problem,
                                                StagingChoice choice, Arena& arena);
[[nodiscard]] kernels::FinishParams finish_params(const LinearCall& call, const kernels::StagedProduct& product);

class StagedCandidate : public LinearCandidate {
 public:
  StagedCandidate(const LinearProblem& problem, StagingChoice choice) : problem_(problem), choice_(choice) {}

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const final;
  [[nodiscard]] std::vector<std::string_view> prebuilt_images() const final;
  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& call) const final;
  void launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace, Stream stream) const final;

 protected:
  /// Such as ", K in 4, finished in a pass".
  [[nodiscard]] std::string passes_in_words() const;
  /// With a kernel of square tiles that reaches this share of the FP8 or FP4 tensor cores' rate.
  [[nodiscard]] double estimate_us(const Device& device, double compute_share) const;

 private:
  [[nodiscard]] virtual std::vector<jit::Kernel> load_gemm(int ordinal) const = 0;
  /// Its image, or else a name. It lives as long as the process.
  [[nodiscard]] virtual std::string_view gemm_identity() const = 0;
  [[nodiscard]] virtual std::size_t gemm_bytes(const kernels::StagedProduct& product) const = 0;
  virtual void launch_gemm(const LinearCall& call, const kernels::StagedProduct& product,
                           std::span<const jit::Kernel> kernels, void* workspace, Stream stream) const = 0;

  LinearProblem problem_;
  StagingChoice choice_;
};

}  // namespace warpfit::ops
