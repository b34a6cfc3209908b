#include <utility>

#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/wgmma/gemm.hpp"

namespace warpfit::ops {
namespace {

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (auto refusal = refuse_tensor_cores(problem)) return *std::move(refusal);
  planning::Candidates<LinearCall> candidates;
  wgmma::add_persistent_candidates(problem, device, candidates);
  if (problem.grouping != Grouping::depth) wgmma::add_split_candidates(problem, device, candidates);
  if (candidates.empty()) return hardware::Refusal{"fp16 cannot hold an E8M0 scale", "use bf16"};
  return candidates;
}

}  // namespace

LinearFamily wgmma_linear() {
  return {.name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
