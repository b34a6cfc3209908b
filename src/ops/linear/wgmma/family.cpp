#include <utility>

#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/wgmma/gemm.hpp"

namespace warpfit::ops {
namespace {

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (auto refusal = refuse_groups_and_microscaling(problem)) return *refusal;
  if (auto refusal = refuse_tensor_cores(problem)) return *std::move(refusal);
  planning::Candidates<LinearCall> candidates;
  wgmma::add_persistent_candidates(problem, device, candidates);
  wgmma::add_split_candidates(problem, device, candidates);
  return candidates;
}

}  // namespace

LinearFamily wgmma_linear() {
  return {.name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
