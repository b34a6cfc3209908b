#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "cli/venue.hpp"
#include "hardware/driver.hpp"
#include "plan/tuning.hpp"
#include "plan/tuning_store.hpp"

namespace warpfit::cli {
namespace {

using planning::Entrant;
using planning::TuningOutcome;

/// The candidates that a reader looks for. Each may be null.
struct Highlights {
  const Entrant* untuned = nullptr;
  const Entrant* untuned_ours = nullptr;  ///< What would run untuned with no vendor library.
  const Entrant* ours = nullptr;
  const Entrant* vendor = nullptr;
  const Entrant* best = nullptr;

  explicit Highlights(const TuningOutcome& outcome) {
    for (const Entrant& entrant : outcome.entrants) {
      const auto keep_if_quicker = [&](const Entrant*& kept) {
        if (entrant.leads_family && (!kept || entrant.choice.measured_us < kept->choice.measured_us)) kept = &entrant;
      };
      if (!untuned) untuned = &entrant;
      if (!untuned_ours && entrant.is_ours()) untuned_ours = &entrant;
      keep_if_quicker(entrant.is_ours() ? ours : vendor);
      keep_if_quicker(best);
    }
  }
};

Json json_of(const Entrant* entrant) {
  if (!entrant) return nullptr;
  const Choice& choice = entrant->choice;
  return {{"family", choice.family},
          {"config", choice.config},
          {"estimated_us", choice.estimated_us},
          {"time_us", choice.measured_us ? Json(*choice.measured_us) : Json()},
          {"rounds", entrant->rounds},
          {"failure", entrant->failure.empty() ? Json() : Json(entrant->failure)}};
}

Json json_of(const planning::Request& request, const TuningOutcome& outcome) {
  const Highlights highlights(outcome);
  Json candidates = Json::array();
  for (const Entrant& entrant : outcome.entrants) candidates.push_back(json_of(&entrant));
  return {{"op", request.op},
          {"problem", request.problem},
          {"work", Json::parse(request.work)},
          {"seconds", outcome.seconds},
          {"failure", outcome.failure.empty() ? Json() : Json(outcome.failure)},
          {"untuned", json_of(highlights.untuned)},
          {"untuned_ours", json_of(highlights.untuned_ours)},
          {"ours", json_of(highlights.ours)},
          {"vendor", json_of(highlights.vendor)},
          {"best", json_of(highlights.best)},
          {"offered", outcome.offered},
          {"candidates", candidates}};
}

std::string text_of(const planning::Request& request, const TuningOutcome& outcome) {
  std::string text = fmt::format("\n{}: {}\n", request.op, request.problem);
  if (!outcome.failure.empty()) return text + fmt::format("  not tuned: {}\n", outcome.failure);
  const Highlights highlights(outcome);
  const auto row = [&](const char* role, const Entrant* entrant) -> Row {
    if (!entrant) return {role, "-", "none was timed", ""};
    const Choice& choice = entrant->choice;
    return {role, choice.measured_us ? time_in_words(*choice.measured_us) : "failed",
            fmt::format("{}: {}", choice.family, choice.config), entrant == highlights.best ? "chosen" : ""};
  };
  text += table({row("  untuned", highlights.untuned), row("  best of ours", highlights.ours),
                 row("  vendor", highlights.vendor)});
  int timed = 0;
  for (const Entrant& entrant : outcome.entrants) {
    timed += entrant.failure.empty() ? 1 : 0;
    if (entrant.failure.empty()) continue;
    text += fmt::format("  skipped {} ({}): {}\n", entrant.choice.family, entrant.choice.config, entrant.failure);
  }
  return text + fmt::format("  timed {} of {} candidates in {:.1f} s\n", timed, outcome.offered, outcome.seconds);
}

Answer nothing_to_tune(const Venue& venue) {
  const auto [reason, remedy] = *hardware::driver_problem();
  const std::string why = fmt::format("There is nothing to tune without a GPU ({}).", reason);
  Answer answer{.text = why + "\n", .json = venue.json(), .fine = false};
  answer.json.update({{"file", nullptr}, {"problems", Json::array()}, {"reason", why}, {"remedy", remedy}});
  return answer;
}

}  // namespace

Answer tune(std::span<const ops::Job> jobs, std::optional<int> sms, const std::optional<std::string>& file) {
  if (file) planning::check_tuning_file(*file);
  const Venue venue(sms);
  if (venue.ordinal == kHost) return nothing_to_tune(venue);
  const std::filesystem::path path = file ? std::filesystem::path(*file) : planning::tuning_file_to_write();
  if (!file) planning::check_tuning_file(path);

  Answer answer{.text = fmt::format("Tuning on {}\n", venue.in_words()), .json = venue.json()};
  answer.json.update({{"file", path.string()}, {"problems", Json::array()}});
  const std::vector<planning::Request> requests = ops::requests_for(jobs, venue.planned, Toolchain::installed());
  Progress progress;
  std::size_t stored = 0;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const TuningOutcome outcome = planning::tune(requests[i], venue.ordinal, [&](const TuningProgress& now) {
      const char* stage = now.stage == TuningProgress::Stage::compiling ? "compiled" : "timed";
      progress.show(fmt::format("[{}/{}] {} {} of {}: {} {}", i + 1, requests.size(), stage, now.done, now.total,
                                now.op, now.problem));
    });
    // One by one, so that an interrupted run keeps what it has found.
    if (outcome.failure.empty()) {
      planning::add_to_tuning_file(path, requests[i], outcome.bests());
      ++stored;
    }
    answer.text += text_of(requests[i], outcome);
    answer.json["problems"].push_back(json_of(requests[i], outcome));
  }
  answer.fine = stored == requests.size();
  answer.text += fmt::format("\nStored results for {} of {} in {}\n", stored, requests.size(), path.string());
  return answer;
}

}  // namespace warpfit::cli
