#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/built_in/norm_params.hpp"
#include "ops/matrix.hpp"
#include "ops/work.hpp"
#include "ops/work_fields.hpp"
#include "plan/family.hpp"
#include "plan/sample.hpp"

namespace warpfit::ops {

namespace norm_slot = kernels::norm_slot;

template <class T>
using NormSlots = std::array<std::optional<T>, norm_slot::kCount>;

enum class NormKind : std::uint8_t { rms, layer, rms_backward, layer_backward };

inline constexpr std::array<std::string_view, 4> kNormNames{"rms_norm", "layer_norm", "rms_norm_backward",
                                                            "layer_norm_backward"};

[[nodiscard]] constexpr bool is_backward(NormKind kind) { return kind >= NormKind::rms_backward; }
[[nodiscard]] constexpr bool is_centered(NormKind kind) {
  return kind == NormKind::layer || kind == NormKind::layer_backward;
}

/// One pass over the rows. A backward one leaves the teams' totals for its caller to add up.
struct NormCall {
  NormSlots<Matrix> at;
  std::int64_t teams = 0;
  float eps = 0;
  float weight_offset = 0;
  int device = kHost;
};

struct NormProblem {
  NormKind kind = NormKind::rms;
  std::int64_t rows = 0;  ///< Rounded up to a bucket; for estimates only, so a row's result is the same in any batch.
  std::int64_t columns = 0;
  NormSlots<Layout> at{};
  bool operator==(const NormProblem&) const = default;
};

/// How many teams keep totals by column: enough to fill a large GPU, and few enough that the totals stay in L2.
[[nodiscard]] std::int64_t teams_with_totals(std::int64_t rows, std::int64_t columns);

[[nodiscard]] std::string in_words(const NormProblem& problem);
[[nodiscard]] std::vector<planning::Family<NormProblem, NormCall>> norm_families();
[[nodiscard]] std::unique_ptr<planning::Sample> norm_sample(const NormProblem& problem, planning::SampleSize size,
                                                            int ordinal, Stream stream);

/// Plans, or looks the plan up, and launches.
void run_norm(NormKind kind, const NormCall& call, Stream stream);

[[nodiscard]] planning::Request norm_request(const NormProblem& problem, const Device& device,
                                             const Toolchain& toolchain);
/// `fields` is the work of one of `kNormNames`.
[[nodiscard]] Job read_norm_job(WorkFields& fields, const std::optional<Device>& ran_on);

}  // namespace warpfit::ops
