#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/compiled/kernel_text.hpp"
#include "ops/matrix.hpp"
#include "plan/cost.hpp"
#include "plan/family.hpp"

// The families of an operation that passes over rows with no tensor cores, and has one algorithm for all of them.
namespace warpfit::ops {

enum class RowCode : std::uint8_t {
  vectors,  ///< Compiled at run time for the call's types, with 16-byte accesses.
  built_in,
  host,
};

inline constexpr int kVectorColumns = 8;

[[nodiscard]] inline bool has_vectors(const Layout& layout) {
  return layout.order == Order::row_major && layout.alignment == kernels::kVectorBytes;
}

[[nodiscard]] inline FeatureSet features_for(RowCode code, const Device& device) {
  if (code != RowCode::vectors) return {};
  return device.features.within({Feature::bf16_tensor_cores, Feature::dependent_launch});
}

/// A built-in kernel knows whether its image can wait.
[[nodiscard]] inline bool is_dependent(RowCode code, FeatureSet features) {
  return code == RowCode::built_in || features.has(Feature::dependent_launch);
}

[[nodiscard]] inline double estimated_us(RowCode code, const Device& device, double bytes) {
  return planning::roofline_us(device, {.bytes = bytes, .bandwidth_share = code == RowCode::vectors ? 0.8 : 0.3});
}

template <class Problem, class Call, class Candidate, RowCode Code>
[[nodiscard]] planning::Offer<Call> offer_rows(const Problem& problem, const Device& device) {
  if constexpr (Code == RowCode::vectors) {
    if (const auto refusal = Candidate::why_not_vectors(problem)) return *refusal;
  }
  return planning::Candidates<Call>{std::make_shared<Candidate>(problem, device, Code)};
}

/// A `Candidate` is made from the problem, the device and a `RowCode`, and has a static `why_not_vectors(problem)`.
template <class Problem, class Call, class Candidate>
[[nodiscard]] std::vector<planning::Family<Problem, Call>> row_families() {
  using planning::Origin;
  return {{"wgmma", Origin::compiled_at_run_time, kWgmmaNeeds, offer_rows<Problem, Call, Candidate, RowCode::vectors>},
          {"mma", Origin::compiled_at_run_time, kMmaNeeds, offer_rows<Problem, Call, Candidate, RowCode::vectors>},
          {"simt", Origin::built_in, {}, offer_rows<Problem, Call, Candidate, RowCode::built_in>},
          {"cpu", Origin::host, {}, offer_rows<Problem, Call, Candidate, RowCode::host>}};
}

}  // namespace warpfit::ops
