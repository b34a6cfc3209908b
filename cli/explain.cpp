#include <fmt/format.h>

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"

namespace warpfit::cli {

std::string software_of(const Toolchain& toolchain) {
  return fmt::format("NVRTC {}, driver {}", toolchain.nvrtc ? hardware::to_string(*toolchain.nvrtc) : "none",
                     toolchain.driver ? hardware::to_string(*toolchain.driver) : "assumed the newest");
}

std::string plans_table(std::span<const ops::Explanation> explanations) {
  std::vector<Row> rows{{"op", "problem", "would run on", "family", "target", "evidence", "estimate"}};
  for (const ops::Explanation& explanation : explanations) {
    for (const Decision& plan : explanation.plans) {
      Row row{explanation.op, explanation.problem, plan.device.name, plan.chosen ? plan.chosen->family : "none"};
      if (plan.chosen) {
        row.insert(row.end(), {plan.chosen->target.value_or("-"), std::string(name_of(plan.chosen->evidence)),
                               time_in_words(plan.chosen->estimated_us)});
      }
      rows.push_back(row);
    }
  }
  return table(rows);
}

ops::Explanation explanation_of(const Shape& shape, const ops::Machines& machines) {
  return std::visit([&](const auto& it) { return ops::explain(it, machines); }, shape);
}

Answer explain(const Shape& shape, const ops::Machines& machines) {
  const ops::Explanation explanation = explanation_of(shape, machines);
  std::string text = fmt::format("{} {}", explanation.op, explanation.problem);
  text += explanation.plans.size() == 1 && explanation.plans[0].device.is_cpu()
              ? "\n"
              : fmt::format("; {}\n", software_of(explanation.toolchain));
  const auto steps = explanation.steps.empty() ? std::span(&explanation, 1) : std::span(explanation.steps);
  for (const ops::Explanation& step : steps) {
    if (steps.size() > 1) text += fmt::format("\n{}, by {}:\n", step.problem, step.op);
    for (const Decision& plan : step.plans) text += fmt::format("\n{}", plan.explanation());
  }
  if (explanation.plans.size() > 1) text += fmt::format("\n{}", plans_table(steps));
  return {.text = text, .json = Json::parse(explanation.json()), .fine = explanation.runs_everywhere()};
}

}  // namespace warpfit::cli
