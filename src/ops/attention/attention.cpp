#include "warpfit/attention.hpp"

#include <optional>

#include "hardware/venue.hpp"
#include "ops/attention/families.hpp"
#include "ops/attention/sample/sample.hpp"
#include "ops/attention/simplify.hpp"
#include "ops/attention/work.hpp"
#include "ops/temporary.hpp"
#include "plan/planner.hpp"

namespace warpfit {
namespace {

using ops::AttentionCall;
using ops::AttentionProblem;
using ops::Purpose;
using AttentionPlanner = planning::Planner<AttentionProblem, AttentionCall>;

AttentionPlanner* new_planner(std::string_view name) {
  return new AttentionPlanner({
      .name = name,
      .families = {ops::wgmma_attention(), ops::mma_attention(), ops::cudnn_attention(), ops::simt_attention(),
                   ops::cpu_attention()},
      .hash = ops::hash_of,
      .in_words = ops::in_words,
      .work = ops::work_of,
      .sample = ops::attention_sample,
      .portable_is_timed = true,
  });
}

AttentionPlanner& planner_for(const AttentionProblem& problem) {
  // Never destroyed: other threads may still call at exit.
  static auto* const forward = new_planner(ops::kAttention);
  static auto* const backward = new_planner(ops::kAttentionBackward);
  return problem.gradients ? *backward : *forward;
}

void run(const AttentionCall& call, Stream stream) {
  const AttentionProblem problem = problem_of(call);
  planner_for(problem).run(problem, hardware::device_for(call.device, stream), call, stream);
}

/// Where each query has one key, the scores' gradient cancels to nothing. Dropout's gain makes `out` inexact, and its
/// rounding would be all that is left. The host's kernels do not read `out`.
bool needs_unrounded_out(const AttentionCall& call) {
  const bool is_first_row = call.alignment == Alignment::top_left && call.q.rows() == 1;
  const bool has_one_key = call.kv_capacity() == 1 || (call.right == 0 && (call.left == 0 || is_first_row));
  return has_one_key && call.dropout > 0 && call.out.dtype != DType::fp32 && !call.out.empty() && call.device != kHost;
}

Decision decide(const AttentionCall& call, const Device& device, const Toolchain& toolchain) {
  return planning::Plan::best(attention_request(problem_of(call), device, toolchain))->decision();
}

}  // namespace

planning::Request ops::attention_request(const AttentionProblem& problem, const Device& device,
                                         const Toolchain& toolchain) {
  return planner_for(problem).request(problem, device, toolchain);
}

void attention(const AttentionArgs& args, Stream stream) {
  const AttentionCall call = simplified(ops::call_of(args, Purpose::run));
  if (!call.out.empty()) run(call, stream);
}

// Even with no queries there may be gradients to fill with zeros.
void attention_backward(const AttentionGradArgs& args, Stream stream) {
  AttentionCall call = simplified(ops::call_of(args, Purpose::run));
  std::optional<ops::Temporary> out;
  if (needs_unrounded_out(call)) {
    call.out = ops::grid_of(out.emplace(args.forward.out, DType::fp32, stream).tensor(), 3);
    AttentionCall forward = call;
    forward.gradients.reset();
    forward.lse = forward.max_scores = std::nullopt;
    run(forward, stream);
  }
  run(call, stream);
}

Decision explain(const AttentionArgs& args, const Device& device, const Toolchain& toolchain) {
  return decide(simplified(ops::call_of(args, Purpose::plan)), device, toolchain);
}

Decision explain(const AttentionGradArgs& args, const Device& device, const Toolchain& toolchain) {
  return decide(simplified(ops::call_of(args, Purpose::plan)), device, toolchain);
}

}  // namespace warpfit
