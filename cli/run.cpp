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

Row heading() { return {"M x N x K", "kernel", "error", "limit", "time", "result"}; }

/// Adds the trial to the answer's JSON, and returns its line of the table.
Row add_trial(Answer& answer, const ops::LinearShape& shape, const Venue& venue) {
  const auto [decision, accuracy, time_us] = try_out(shape, venue);
  answer.fine = answer.fine && accuracy.passed();
  answer.json["passed"] = answer.fine;
  answer.json["runs"].push_back({{"problem", ops::in_words(shape)},
                                 {"m", shape.m},
                                 {"n", shape.n},
                                 {"k", shape.k},
                                 {"error", accuracy.error},
                                 {"tolerance", accuracy.tolerance},
                                 {"checked_outputs", accuracy.checked_outputs},
                                 {"passed", accuracy.passed()},
                                 {"time_us", time_us},
                                 {"plan", Json::parse(decision.json())}});
  return {ops::in_words(shape),
          fmt::format("{}: {}", decision.chosen->family, decision.chosen->config),
          fmt::format("{:.1e}", accuracy.error),
          fmt::format("{:.1e}", accuracy.tolerance),
          time_in_words(time_us),
          accuracy.passed() ? "ok" : "WRONG"};
}

}  // namespace

Answer run_linear(const ops::LinearShape& shape, std::optional<int> sms) {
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
    for (const ops::LinearShape& shape : founding.shapes) {
      const ops::Explanation& explanation = explanations.emplace_back(ops::explain(shape, founding.machines));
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
