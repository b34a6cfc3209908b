#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "ops/model/estimate.hpp"

namespace warpfit::cli {
namespace {

using ops::model::Estimate;
using ops::model::ModelExplanation;

std::string count_in_words(std::int64_t count) {
  const auto value = static_cast<double>(count);
  if (value < 1e6) return fmt::to_string(count);
  return value < 1e9 ? fmt::format("{:.1f} million", value / 1e6) : fmt::format("{:.2f} billion", value / 1e9);
}

std::string kernel_of(const std::optional<Decision>& decision) {
  if (!decision) return "-";
  if (!decision->chosen) return "none";
  const Choice& choice = *decision->chosen;
  return choice.target ? fmt::format("{} {}, {}", choice.family, *choice.target, name_of(choice.evidence))
                       : choice.family;
}

std::string steps_table(const ModelExplanation& answer, const Estimate& estimate) {
  std::vector<Row> rows{{"  step", "op", "problem", "calls", "kernel", "estimate"}};
  for (const bool planned : {true, false}) {
    for (std::size_t i = 0; i < answer.steps.size(); ++i) {
      const ops::model::Step& step = answer.steps[i];
      const std::optional<Decision>& decision = estimate.steps[i].decision;
      if (decision.has_value() != planned) continue;
      rows.push_back({"  " + step.name, decision ? decision->op : "-", step.problem, fmt::to_string(step.calls),
                      kernel_of(decision), time_in_words(estimate.steps[i].total_us)});
    }
  }
  return table(rows);
}

std::string summary_table(const ModelExplanation& answer) {
  const std::optional<double> first = answer.estimates.front().total_us;
  std::vector<Row> rows{{"GPU", "weights fit", "flash attention", "estimated time", "estimated speed"}};
  for (const Estimate& it : answer.estimates) {
    rows.push_back({it.device.name, it.weights_fit ? "yes" : "no",
                    fmt::format("{}, {}", it.flash_attention ? "yes" : "no", it.attention),
                    it.total_us ? time_in_words(*it.total_us) : "cannot run",
                    it.total_us && first ? fmt::format("{:.2f}x", *first / *it.total_us) : "-"});
  }
  if (answer.estimates.size() == 1) {
    for (Row& row : rows) row.pop_back();
  }
  return table(rows);
}

}  // namespace

Answer explain_model(const ops::model::Model& model, const ops::model::Asked& asked, const ops::Machines& machines) {
  const ModelExplanation answer = ops::model::explain(model, asked, machines);
  std::string text =
      fmt::format("{}; {}\n{} parameters in {} layers take {}", answer.problem(), software_of(answer.toolchain),
                  count_in_words(answer.weights.parameters), model.layers.size(), bytes_in_words(answer.weights.bytes));
  if (answer.state_bytes > 0) {
    const bool trains = answer.use.pass == ops::model::Pass::train;
    text += fmt::format(", and {} {}", trains ? "gradients and AdamW's moments" : "the key-value cache",
                        bytes_in_words(answer.state_bytes));
  }
  text += ".\n";
  for (const std::string& note : answer.model.notes) text += note + "\n";
  for (const Estimate& estimate : answer.estimates) {
    const Device& device = estimate.device;
    const std::string size = device.is_cpu() ? "" : fmt::format("{} SMs, ", device.sms);
    text += fmt::format("\n{} ({}{})\n{}", device.name, size, bytes_in_words(static_cast<double>(device.memory_bytes)),
                        steps_table(answer, estimate));
    for (const auto& [problem, remedy] : estimate.fixes)
      text += fmt::format("  Problem: {}\n  Remedy: {}\n", problem, remedy);
  }
  text += fmt::format(
      "\n{}\nTimes are estimates, not measurements, of the kernels that run after warpfit.accelerate(model), with no "
      "wait for the host.\n",
      summary_table(answer));
  const auto was_timed = [](const Estimate& it) { return it.device.features.has(Feature::wgmma); };
  if (!std::ranges::all_of(answer.estimates, was_timed)) {
    text += "Only Hopper's cost model was fitted to measurements, and a GPU at its power limit will be slower.\n";
  }
  return {.text = text, .json = Json::parse(answer.json()), .fine = answer.runs_everywhere()};
}

}  // namespace warpfit::cli
