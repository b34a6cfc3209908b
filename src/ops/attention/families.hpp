#pragma once

#include "ops/attention/call.hpp"
#include "ops/attention/problem.hpp"
#include "plan/family.hpp"
#include "plan/ranking.hpp"

namespace warpfit::ops {

/// A family is offered both directions; `AttentionProblem::gradients` tells them apart.
using AttentionFamily = planning::Family<AttentionProblem, AttentionCall>;
using AttentionCandidate = planning::Candidate<AttentionCall>;
using AttentionOffer = planning::Offer<AttentionCall>;

[[nodiscard]] AttentionFamily wgmma_attention();
[[nodiscard]] AttentionFamily mma_attention();
[[nodiscard]] AttentionFamily simt_attention();
[[nodiscard]] AttentionFamily cudnn_attention();
[[nodiscard]] AttentionFamily cpu_attention();

[[nodiscard]] planning::Request attention_request(const AttentionProblem& problem, const Device& device,
                                                  const Toolchain& toolchain);

}  // namespace warpfit::ops
