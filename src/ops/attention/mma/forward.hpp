#pragma once

#include <cstdint>
#include <vector>

#include "kernels/attention/mma/forward_config.hpp"
#include "ops/attention/families.hpp"

namespace warpfit::ops::mma {

void add_forward_candidates(const AttentionProblem& problem, const Device& device,
                            planning::Candidates<AttentionCall>& candidates);

/// A configuration that fits a device.
struct ForwardKernel {
  kernels::ForwardConfig config;
  int blocks_per_sm = 1;
  bool splits_keys = false;
  bool general = false;  ///< It has as little of the call compiled in as can be.
};

[[nodiscard]] std::vector<ForwardKernel> forward_kernels(const AttentionProblem& problem, const Device& device);

/// The sizes that decide a launch. Estimates take them from the problem, and launches from the call.
struct ForwardSizes {
  std::int64_t sequences = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;  ///< That one query can reach.
};

[[nodiscard]] ForwardSizes sizes_of(const AttentionProblem& problem);
[[nodiscard]] int splits_of(const ForwardKernel& kernel, const ForwardSizes& sizes, const AttentionProblem& problem,
                            int sms);
[[nodiscard]] double estimate_us(const ForwardKernel& kernel, const AttentionProblem& problem, const Device& device);

}  // namespace warpfit::ops::mma
