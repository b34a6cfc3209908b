#include <utility>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/wgmma/candidates.hpp"
#include "ops/compiled/kernel_text.hpp"

namespace warpfit::ops {
namespace {

AttentionOffer offer(const AttentionProblem& problem, const Device& device) {
  if (auto refusal = refuse_tensor_cores(problem)) return *std::move(refusal);
  return problem.gradients ? wgmma::backward_candidates(problem, device) : wgmma::forward_candidates(problem, device);
}

}  // namespace

AttentionFamily wgmma_attention() {
  return {.name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
