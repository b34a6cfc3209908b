#include <fmt/format.h>

#include <utility>

#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/mma/gemm.hpp"

namespace warpfit::ops {
namespace {

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (auto refusal = refuse_groups_and_microscaling(problem)) return *refusal;
  if (auto refusal = refuse_tensor_cores(problem)) return *std::move(refusal);
  if (problem.x.values.dtype == DType::bf16 && !problem.quantize_input &&
      !device.features.has(Feature::bf16_tensor_cores)) {
    return hardware::Refusal{
        fmt::format("{} lacks bf16_tensor_cores, and fp16 cannot hold every bf16 value", device.name), "use fp16"};
  }
  // The smallest tile has 128 outputs, and a grid holds 2^31 - 1 blocks.
  if (constexpr std::int64_t kMostSums = std::int64_t{1} << 37; problem.m * problem.n > kMostSums) {
    return hardware::Refusal{"it takes products of up to 2^37 elements", "split the call"};
  }
  planning::Candidates<LinearCall> candidates;
  mma::add_tiled_candidates(problem, device, candidates);
  mma::add_streaming_candidates(problem, device, candidates);
  return candidates;
}

}  // namespace

LinearFamily mma_linear() {
  return {.name = "mma", .origin = planning::Origin::compiled_at_run_time, .needs = kMmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
