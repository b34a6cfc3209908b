#include <fmt/format.h>

#include <algorithm>

#include "kernels/built_in/norm.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/norm/problem.hpp"
#include "ops/norm/team.hpp"
#include "ops/row_families.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

using kernels::kLargestNormTeam;

class NormCandidate final : public planning::Candidate<NormCall> {
 public:
  NormCandidate(const NormProblem& problem, const Device& device, RowCode code)
      : problem_(problem),
        code_(code),
        features_(features_for(code, device)),
        team_size_(team_size_for(divide_up(problem.columns, kVectorColumns))),
        estimated_us_(estimated_us(code, device, bytes_of(problem))) {}

  static std::optional<hardware::Refusal> why_not_vectors(const NormProblem& problem) {
    const std::int64_t most = std::int64_t{kLargestNormTeam} * kVectorColumns * most_pieces(problem);
    const bool aligned = std::ranges::all_of(problem.at, [](const auto& it) { return !it || has_vectors(*it); });
    if (aligned && problem.columns % kVectorColumns == 0 && problem.columns <= most) return std::nullopt;
    return hardware::Refusal{fmt::format("it takes 16-byte aligned rows of a multiple of 8 values, up to {}", most),
                             "none needed"};
  }

  [[nodiscard]] planning::Summary summary() const override {
    if (code_ == RowCode::host) return {.config = "any layout", .estimated_us = estimated_us_, .threads = 1};
    return {.config = fmt::format("{} threads a row, {}", team_size_,
                                  code_ == RowCode::vectors ? "in registers" : "any layout"),
            .estimated_us = estimated_us_,
            .threads = kernels::norm_threads(team_size_),
            .general = code_ == RowCode::vectors};
  }

  [[nodiscard]] std::vector<jit::Source> sources() const override {
    if (code_ != RowCode::vectors) return {};
    std::string types;
    for (const auto& layout : problem_.at) types += (layout ? literal(type_of(layout->dtype)) : "kAbsent") + ", ";
    const std::int64_t pieces = divide_up(problem_.columns, std::int64_t{team_size_} * kVectorColumns);
    return {source_of(
        {.entry = is_backward(problem_.kind) ? "warpfit_held_norm_backward" : "warpfit_held_norm",
         .header = "kernels/norm/norm.cuh",
         .kernel = fmt::format("HeldNorm<NormConfig{{{}, {}, {}, {}, {}, {{{}}}}}>", literal(features_of(features_)),
                               is_backward(problem_.kind), is_centered(problem_.kind), team_size_, pieces, types),
         .params = "NormParams",
         .threads = kernels::norm_threads(team_size_),
         .instructions = with_wait_if_dependent({"st.global.v4"}, features_)})};
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    if (code_ != RowCode::built_in) return {};
    const char* entry = is_backward(problem_.kind) ? "warpfit_norm_backward" : "warpfit_norm";
    return {jit::Kernel::built_in("norm", entry, ordinal)};
  }

  void launch(const NormCall& call, std::span<const jit::Kernel> kernels, void* /*workspace*/,
              Stream stream) const override {
    const kernels::NormParams params = params_of(call);
    if (code_ == RowCode::host) {
      kernels::StreamingTeam<Alone> team{{}, {0, 1}, params.columns};
      const auto run = is_backward(problem_.kind) ? kernels::run_norm<true, decltype(team)>
                                                  : kernels::run_norm<false, decltype(team)>;
      for (kernels::u32 index = 0; index < params.teams; ++index) run(params, team, index);
      return;
    }
    jit::LaunchShape shape = launch_of_teams(call.teams, team_size_);
    shape.dependent = is_dependent(code_, features_);
    kernels.front().launch(shape, &params, stream);
  }

 private:
  /// A backward pass also holds the gradients, and an FP32 total for each of the weight and the bias.
  static int most_pieces(const NormProblem& problem) {
    constexpr int kMostBytesHeld = 12;  // For each column.
    int bytes = 0;
    for (int slot = 0; slot < norm_slot::kCount; ++slot) {
      if (problem.at[slot] && slot != norm_slot::kOut) bytes += size_of(problem.at[slot]->dtype);
    }
    return is_backward(problem.kind) && bytes > kMostBytesHeld ? 2 : 4;
  }

  static double bytes_of(const NormProblem& problem) {
    using namespace norm_slot;
    double bytes = 0;
    for (const int slot : {kX, kResidual, kGradOut, kGradSum, kOut, kSum}) {
      if (problem.at[slot]) bytes += size_of(problem.at[slot]->dtype);
    }
    return bytes * static_cast<double>(problem.rows) * static_cast<double>(problem.columns);
  }

  [[nodiscard]] kernels::NormParams params_of(const NormCall& call) const {
    const Matrix& x = *call.at[norm_slot::kX];
    kernels::NormParams params{.rows = static_cast<kernels::u32>(x.rows),
                               .columns = static_cast<kernels::u32>(x.columns),
                               .teams = static_cast<kernels::u32>(call.teams),
                               .team_size = team_size_,
                               .eps = call.eps,
                               .weight_offset = call.weight_offset,
                               .centered = is_centered(problem_.kind)};
    for (int slot = 0; slot < norm_slot::kCount; ++slot) {
      params.at[slot] = call.at[slot] ? typed_view(*call.at[slot]) : kernels::TypedView{.type = kernels::kAbsent};
    }
    return params;
  }

  NormProblem problem_;
  RowCode code_;
  FeatureSet features_;
  int team_size_;
  double estimated_us_;
};

}  // namespace

std::vector<planning::Family<NormProblem, NormCall>> norm_families() {
  return row_families<NormProblem, NormCall, NormCandidate>();
}

}  // namespace warpfit::ops
