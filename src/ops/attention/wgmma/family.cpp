#include <algorithm>
#include <utility>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/wgmma/candidates.hpp"
#include "ops/compiled/kernel_text.hpp"

namespace warpfit::ops {
namespace {

AttentionOffer offer(const AttentionProblem& problem, const Device& device) {
  if (auto refusal = refuse_tensor_cores(problem)) return *std::move(refusal);
  if (problem.page_size % 8 != 0) {
    return hardware::Refusal{"the copy engine moves pages in pieces of 8 keys", "use pages of a multiple of 8 keys"};
  }
  if (problem.gradients && std::max(problem.head_size, problem.value_size) > 256) {
    return hardware::Refusal{"its backward pass holds head sizes of up to 256 in registers", "use the mma family"};
  }
  const auto add = problem.gradients ? wgmma::add_backward_candidates : wgmma::add_forward_candidates;
  planning::Candidates<AttentionCall> candidates;
  add(problem, device, candidates);
  if (const auto unmapped = without_tile_map(problem)) add(*unmapped, device, candidates);
  return candidates;
}

}  // namespace

AttentionFamily wgmma_attention() {
  return {.name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
