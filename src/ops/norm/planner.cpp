#include "plan/planner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hardware/venue.hpp"
#include "ops/norm/problem.hpp"

namespace warpfit::ops {
namespace {

using namespace norm_slot;
using NormPlanner = planning::Planner<NormProblem, NormCall>;

constexpr std::array<std::string_view, kCount> kSlotNames{"x",        "weight", "bias", "residual",      "grad_out",
                                                          "grad_sum", "out",    "sum",  "weight_totals", "bias_totals"};

std::size_t hash(const NormProblem& problem) { return planning::hash_words({problem.rows, problem.columns}); }

void list_fields(WorkFields& fields, NormProblem& problem) {
  fields.choice("op", problem.kind, kNormNames);
  fields.rows("rows", problem.rows);
  fields.size("columns", problem.columns, 1);
  const auto list = [&](int slot, bool required = false) {
    const std::string name(kSlotNames[slot]);
    std::optional<Layout>& layout = problem.at[slot];
    if (required || fields.lists(name, layout.has_value())) fields.layout(name, layout ? *layout : layout.emplace());
  };
  list(kX, true);
  list(kWeight);
  if (is_backward(problem.kind)) {
    list(kGradOut, true);
    for (const int slot : {kGradSum, kOut, kWeightTotals, kBiasTotals}) list(slot);
  } else {
    list(kOut, true);
    list(kBias);
    list(kResidual);
    if (problem.at[kResidual]) list(kSum, true);
  }
}

std::string work_of(const NormProblem& problem) {
  return WorkFields::written(kNormNames[static_cast<int>(problem.kind)], problem, list_fields);
}

NormPlanner& planner_of(NormKind kind) {
  // Never destroyed: other threads may still call at exit.
  const auto make = [](int index) {
    return new NormPlanner({.name = kNormNames[index],
                            .families = norm_families(),
                            .hash = hash,
                            .in_words = in_words,
                            .auxiliary = true,
                            .work = work_of,
                            .sample = norm_sample});
  };
  static const std::array planners{make(0), make(1), make(2), make(3)};
  return *planners[static_cast<int>(kind)];
}

}  // namespace

std::string in_words(const NormProblem& problem) {
  std::string text = fmt::format("rows<={} columns={}", problem.rows, problem.columns);
  for (int slot = 0; slot < kCount; ++slot) {
    if (problem.at[slot]) text += fmt::format(", {} {}", kSlotNames[slot], in_words(*problem.at[slot]));
  }
  return text;
}

std::int64_t teams_with_totals(std::int64_t rows, std::int64_t columns) {
  return std::min(rows, std::clamp<std::int64_t>((1 << 20) / columns, 128, 4096));
}

void run_norm(NormKind kind, const NormCall& call, Stream stream) {
  NormProblem problem{kind, row_bucket(call.at[kX]->rows), call.at[kX]->columns};
  for (int slot = 0; slot < kCount; ++slot) {
    if (call.at[slot]) problem.at[slot] = layout_of(*call.at[slot]);
  }
  planner_of(kind).run(problem, hardware::device_for(call.device, stream), call, stream);
}

planning::Request norm_request(const NormProblem& problem, const Device& device, const Toolchain& toolchain) {
  return planner_of(problem.kind).request(problem, device, toolchain);
}

Job read_norm_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  NormProblem problem;
  list_fields(fields, problem);
  // The kernels do not depend on the row count.
  return [=](const Device& device, const Toolchain& toolchain, Sizes /*sizes*/) {
    return std::vector{norm_request(problem, device, toolchain)};
  };
}

}  // namespace warpfit::ops
