#include <fmt/format.h>

#include <utility>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/families.hpp"
#include "ops/attention/mma/backward.hpp"
#include "ops/attention/mma/forward.hpp"
#include "ops/compiled/kernel_text.hpp"

namespace warpfit::ops {
namespace {

AttentionOffer offer(const AttentionProblem& problem, const Device& device) {
  if (auto refusal = refuse_tensor_cores(problem)) return *std::move(refusal);
  if (problem.q.dtype == DType::bf16 && !device.features.has(Feature::bf16_tensor_cores)) {
    return hardware::Refusal{
        fmt::format("{} lacks bf16_tensor_cores, and fp16 cannot hold every bf16 value", device.name), "use fp16"};
  }
  planning::Candidates<AttentionCall> candidates;
  const auto add = problem.gradients ? mma::add_backward_candidates : mma::add_forward_candidates;
  add(problem, device, candidates);
  if (const auto unmapped = without_tile_map(problem)) add(*unmapped, device, candidates);
  if (candidates.empty())
    return hardware::Refusal{"none of its tiles fits this GPU's shared memory", "use smaller heads"};
  return candidates;
}

}  // namespace

AttentionFamily mma_attention() {
  return {.name = "mma", .origin = planning::Origin::compiled_at_run_time, .needs = kMmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
