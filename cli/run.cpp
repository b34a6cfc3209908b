#include <fmt/format.h>

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/founding_cases.hpp"
#include "cli/table.hpp"
#include "cli/trial.hpp"

namespace warpfit::cli {
namespace {

Answer start_answer(const Venue& venue) {
  Answer answer{.text = fmt::format("Running on {}\n", venue.in_words()), .json = venue.json()};
  answer.json.update({{"passed", true}, {"runs", Json::array()}});
  return answer;
}

Json sizes_of(const ops::LinearShape& shape) { return {{"m", shape.m}, {"n", shape.n}, {"k", shape.k}}; }

Json sizes_of(const ops::GroupedShape& shape) {
  Json sizes = sizes_of(shape.product);
  sizes["groups"] = shape.groups;
  return sizes;
}

Json sizes_of(const ops::MoeShape& shape) {
  return {{"tokens", shape.tokens},
          {"experts", shape.experts},
          {"top_k", shape.top_k},
          {"hidden", shape.hidden},
          {"intermediate", shape.intermediate}};
}

Json sizes_of(const ops::AttentionShape& shape) {
  const std::int64_t heads = shape.heads.value_or(0);
  const std::int64_t seq = shape.seq.value_or(0);
  return {{"batch", shape.batch.value_or(1)},           {"heads", heads},
          {"kv_heads", shape.kv_heads.value_or(heads)}, {"seq", seq},
          {"kv_seq", shape.kv_seq.value_or(seq)},       {"head_dim", shape.head_dim.value_or(0)}};
}

Row heading() { return {"op", "problem", "kernel", "error", "limit", "time", "result"}; }

/// Adds the trial to the answer's JSON, and returns its line of the table.
Row add_trial(Answer& answer, const Shape& shape, const Venue& venue) {
  const auto [decision, accuracy, time_us] = std::visit([&](const auto& it) { return try_out(it, venue); }, shape);
  const std::string problem = std::visit([](const auto& it) { return ops::in_words(it); }, shape);
  const std::string op = std::holds_alternative<ops::MoeShape>(shape) ? "moe" : decision.op;
  answer.fine = answer.fine && accuracy.passed();
  answer.json["passed"] = answer.fine;
  Json& run = answer.json["runs"].emplace_back(Json{{"op", op}, {"problem", problem}});
  run.update(std::visit([](const auto& it) { return sizes_of(it); }, shape));
  run.update({{"error", accuracy.error},
              {"tolerance", accuracy.tolerance},
              {"checked_outputs", accuracy.checked_outputs},
              {"passed", accuracy.passed()},
              {"time_us", time_us},
              {"plan", Json::parse(decision.json())}});
  return {op,
          problem,
          fmt::format("{}: {}", decision.chosen->family, decision.chosen->config),
          fmt::format("{:.1e}", accuracy.error),
          fmt::format("{:.1e}", accuracy.tolerance),
          time_in_words(time_us),
          accuracy.passed() ? "ok" : "WRONG"};
}

}  // namespace

Answer run(const Shape& shape, std::optional<int> sms) {
  const Venue venue(sms);
  Answer answer = start_answer(venue);
  const Row row = add_trial(answer, shape, venue);
  answer.text += fmt::format("\n{}", table({heading(), row}));
  return answer;
}

Answer run_founding_cases(std::optional<int> sms) {
  const Venue venue(sms);
  Answer answer = start_answer(venue);
  for (const FoundingCase& founding : founding_cases()) {
    std::vector<Row> rows{heading()};
    std::vector<ops::Explanation> explanations;
    for (const Shape& shape : founding.shapes) {
      const ops::Explanation& explanation = explanations.emplace_back(explanation_of(shape, founding.machines));
      answer.fine = answer.fine && explanation.runs_everywhere();
      rows.push_back(add_trial(answer, shape, venue));
      answer.json["runs"].back().update({{"case", founding.name}, {"explain", Json::parse(explanation.json())}});
    }
    answer.text +=
        fmt::format("\n{}: {}\n\n{}\n{}", founding.name, founding.summary, table(rows), plans_table(explanations));
  }
  return answer;
}

}  // namespace warpfit::cli
