#include <fmt/format.h>

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"

namespace warpfit::cli {
namespace {

std::string software_of(const Toolchain& toolchain) {
  return fmt::format("NVRTC {}, driver {}", toolchain.nvrtc ? hardware::to_string(*toolchain.nvrtc) : "none",
                     toolchain.driver ? hardware::to_string(*toolchain.driver) : "assumed the newest");
}

Answer answer_of(const std::string& op, const std::string& problem, const ops::Explanation& explanation) {
  std::string text = fmt::format("{} {}", op, problem);
  text += explanation.plans.size() == 1 && explanation.plans[0].device.is_cpu()
              ? "\n"
              : fmt::format("; {}\n", software_of(explanation.toolchain));
  for (const Decision& plan : explanation.plans) text += fmt::format("\n{}", plan.explanation());
  Json json = Json::parse(explanation.json());
  json.update({{"op", op}, {"problem", problem}});
  return {.text = text, .json = json, .fine = explanation.runs_everywhere()};
}

}  // namespace

std::string plans_table(std::span<const ops::Explanation> explanations) {
  std::vector<Row> rows{{"M x N x K", "would run on", "family", "target", "evidence", "estimate"}};
  for (const ops::Explanation& explanation : explanations) {
    for (const Decision& plan : explanation.plans) {
      Row row{ops::in_words(explanation.shape), plan.device.name, plan.chosen ? plan.chosen->family : "none"};
      if (plan.chosen) {
        row.insert(row.end(), {plan.chosen->target.value_or("-"), std::string(name_of(plan.chosen->evidence)),
                               time_in_words(plan.chosen->estimated_us)});
      }
      rows.push_back(row);
    }
  }
  return table(rows);
}

Answer explain_linear(const ops::LinearShape& shape, const ops::Machines& machines) {
  const ops::Explanation explanation = ops::explain(shape, machines);
  Answer answer = answer_of("linear", ops::in_words(shape), explanation);
  if (explanation.plans.size() > 1) answer.text += fmt::format("\n{}", plans_table({&explanation, 1}));
  return answer;
}

Answer explain_attention(const ops::AttentionShape& shape, const ops::Machines& machines) {
  const ops::Explanation explanation = ops::explain(shape, machines);
  return answer_of(explanation.plans.front().op, ops::in_words(shape), explanation);
}

}  // namespace warpfit::cli
