#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/attention/params.hpp"
#include "ops/attention/compiled/pass.hpp"
#include "ops/attention/families.hpp"

namespace warpfit::ops {

/// What a tensor-core family's kernels ask of the passes around them. In return they meet only easy tensors:
///
/// - q, k, v and grad_out have the dtypes below, adjacent columns, and addresses, strides and head sizes that are
///   multiples of 16 bytes. Any stride but the columns' may be 0. A head size that was padded has zeros there.
/// - Unless results are `partial`, out and the gradients are laid out so too, in the 16-bit `result_dtype`.
/// - There is at least one sequence, head, row of q and row of k.
struct Recipe {
  FeatureSet features;
  DType q_dtype = DType::bf16;  ///< Also grad_out's. E4M3 is decoded exactly if this is wider; its descale remains.
  DType kv_dtype = DType::bf16;
  std::vector<kernels::Tiling> stages;  ///< One for each of the family's own kernels, which run in this order.
  /// Results go to dense FP32 grids in the workspace, with `splits` times as many heads, and a pass finishes them.
  ///
  /// - Forward: part s of head h's keys gives head h * splits + s of `out`, `lse` and, if wanted, `max_scores`, as a
  ///   whole call would, but with no sinks. A part with no keys writes zeros and an LSE of -inf.
  /// - Backward: part s of KV head h's group gives head h * splits + s of `grad_k` and `grad_v`, which have a batch for
  ///   each sequence unless keys are packed. `grad_q` is FP32 too, and not split.
  bool partial = false;
  /// The queries' gradients are added to `BackwardParams::grad_q_sums`, and `grad_q` is left to a pass.
  bool sums_grad_q = false;
  /// E4M3 `v` comes as (batch, head, column, key), without pages. A sequence's keys start at 0, or if they are packed
  /// at 16 (keys.first / 16 + index), and are followed by zeros up to a multiple of 16. In each 16, place 4 t + i holds
  /// key 2 t + i % 2 + 8 (i / 2), which is the order in which a thread's scores make an FP8 operand.
  bool transposes_v = false;
  /// An atom of those sums holds (r, c) at 64 (r / 8) + 32 (c % 2) + 4 (r % 8) + c / 2, for kernels that add one float
  /// at a time: a warp's addition is then one cache line.
  bool sums_by_register = false;
  bool takes_ticket = true;  ///< Without one, most forward calls need no workspace.
};

/// Of q, or bf16 or fp16 as `out` is for an E4M3 q.
[[nodiscard]] DType result_dtype(const AttentionProblem& problem);
/// Whether results cannot be written in place: for their dtype or layout, or since sequences share their keys'
/// gradients.
[[nodiscard]] bool needs_partial(const AttentionProblem& problem);
/// What no tensor-core family can do.
[[nodiscard]] std::optional<hardware::Refusal> refuse_tensor_cores(const AttentionProblem& problem);
/// The same problem for kernels that visit every tile, if it is so short that mapping its mask may cost more.
[[nodiscard]] std::optional<AttentionProblem> without_tile_map(AttentionProblem problem);

/// A candidate made of a family's own kernels and whatever passes its problem needs.
class CompiledAttention : public AttentionCandidate {
 public:
  [[nodiscard]] std::vector<jit::Source> sources() const final;
  [[nodiscard]] std::size_t workspace_bytes(const AttentionCall& call) const final;
  void launch(const AttentionCall& call, std::span<const jit::Kernel> kernels, void* workspace,
              Stream stream) const final;

 protected:
  CompiledAttention(const AttentionProblem& problem, Recipe recipe);

  [[nodiscard]] const AttentionProblem& problem() const { return problem_; }
  [[nodiscard]] const Recipe& recipe() const { return recipe_; }
  /// For `Summary`: words to append to the configuration, and the passes' time.
  [[nodiscard]] std::string passes_in_words() const;
  [[nodiscard]] double passes_us(const Device& device) const;

 private:
  [[nodiscard]] virtual jit::Source stage_source(int stage) const = 0;
  /// More than 1 only if results are `partial`.
  [[nodiscard]] virtual int splits(const AttentionCall& /*call*/) const { return 1; }
  /// `call` and `params` both hold the easy tensors, and `params` the stage's tile map. `*params.ticket` is 0 in a
  /// backward call or with a tile map, and otherwise arbitrary.
  virtual void launch_stage(int stage, const AttentionCall& call, const kernels::AttentionParams& params,
                            const jit::Kernel& kernel, Stream stream) const = 0;

  enum class Job : std::uint8_t {
    q,
    k,
    v,
    transpose,
    grad_out,
    prepare,
    merge,
    finish_q,
    grad_q,
    grad_k,
    grad_v,
    grad_sinks,
    grad_mask,
    count
  };

  /// How many queries and keys the problem has, over all batches and heads.
  [[nodiscard]] std::pair<double, double> rows() const;
  void add_backward_passes();
  void add(Job job, const Pass& pass, double bytes);
  [[nodiscard]] bool has(Job job) const { return pass_for_.at(static_cast<std::size_t>(job)).has_value(); }

  AttentionProblem problem_;
  Recipe recipe_;
  std::vector<Pass> passes_;  ///< Each once. Their kernels come first, then the tile map's, then the stages'.
  std::array<std::optional<std::uint8_t>, static_cast<std::size_t>(Job::count)> pass_for_{};
  double pass_bytes_ = 0;
};

}  // namespace warpfit::ops
