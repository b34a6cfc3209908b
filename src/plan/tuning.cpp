#include "plan/tuning.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "jit/parallel.hpp"
#include "plan/plan.hpp"
#include "plan/private_stream.hpp"
#include "plan/timing.hpp"
#include "plan/tuning_shortlist.hpp"

namespace warpfit::planning {
namespace {

using Stage = TuningProgress::Stage;
using Clock = std::chrono::steady_clock;

/// After each round, a candidate leaves if its quickest time is this many times its family's. The first margin is wide
/// because an idle GPU's clock is still rising.
constexpr std::array kMargins{1.6, 1.2, 1.08, 1.05, 1.04, 1.04, 1.04};
/// A whole family leaves if it is this far behind another, after two rounds.
constexpr double kFamilyMargin = 1.5;
/// Slow calls stop early, after this much of their own time.
constexpr int kFewestRounds = 3;
constexpr double kEnoughUs = 4e5;

struct Runner {
  std::shared_ptr<const Plan> plan;
  Entrant entrant;
  std::optional<Replay> replay{};  ///< Only while it is in the race.
  std::vector<double> times{};
  bool lost_in_family = false;

  [[nodiscard]] bool has_failed() const { return !entrant.failure.empty(); }
  [[nodiscard]] bool is_compiled() const { return !plan->configuration().sources().empty(); }
};

class Race {
 public:
  Race(const Request& request, int ordinal, const std::vector<std::shared_ptr<const Plan>>& plans,
       std::function<void(Stage, std::size_t, std::size_t)> report)
      : ordinal_(ordinal),
        report_(std::move(report)),
        stream_(ordinal, request.device.sms),
        sample_(request.sample(SampleSize::full, ordinal, stream_.get())) {
    for (const auto& plan : plans) {
      runners_.push_back({plan, {*plan->decision().chosen}});
      least_estimate_us_ = std::min(least_estimate_us_, plan->decision().chosen->estimated_us);
    }
  }

  std::vector<Entrant> run() {
    compile();
    for (std::size_t i = 0; i < runners_.size(); ++i) {
      report_(Stage::timing, i, runners_.size());
      if (runners_[i].is_compiled()) enter(runners_[i]);
    }
    for (int round = 1; round <= std::ssize(kMargins); ++round) {
      // In turns, so that a drifting clock treats all alike.
      for (Runner& runner : runners_) time(runner);
      if (round >= kFewestRounds && spent_us_ > kEnoughUs) break;
      drop_losers(round);
    }
    report_(Stage::timing, runners_.size(), runners_.size());
    return results();
  }

 private:
  /// Meanwhile this thread loads and checks the vendor's library, which takes as long as a compilation.
  void compile() {
    std::vector<Runner*> compiled;
    std::vector<Runner*> prebuilt;
    for (Runner& runner : runners_) (runner.is_compiled() ? compiled : prebuilt).push_back(&runner);
    const auto load = [&](std::size_t i) {
      try {
        std::ignore = compiled[i]->plan->kernels(ordinal_);
      } catch (const Error& error) {
        compiled[i]->entrant.failure = error.what();
      }
    };
    jit::in_parallel(compiled.size(), load, [&](std::size_t done) {
      report_(Stage::compiling, done, compiled.size());
      for (Runner* runner : std::exchange(prebuilt, {})) enter(*runner);
    });
  }

  template <class Step>
  void attempt(Runner& runner, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      runner.entrant.failure = error.what();
      runner.replay.reset();
      if (stream_.finish() == CUDA_SUCCESS) return;
      const Choice& choice = runner.entrant.choice;
      throw Error(ErrorKind::runtime,
                  fmt::format("the GPU was lost while trying {} ({}): {}", choice.family, choice.config, error.what()));
    }
  }

  /// Checks its result, and captures its graph.
  void enter(Runner& runner) {
    if (runner.has_failed()) return;
    attempt(runner, [&] {
      const Configuration& configuration = runner.plan->configuration();
      const std::span<const jit::Kernel> kernels = runner.plan->kernels(ordinal_);
      if (const auto fault = sample_->fault_of(configuration, kernels)) {
        runner.entrant.failure = "it computes wrong values: " + *fault;
        runner.entrant.is_wrong = true;
        return;
      }
      // Rivals get graphs of one length. Only a far slower candidate gets a shorter one.
      const double estimate_us = std::max(least_estimate_us_, runner.entrant.choice.estimated_us / 4);
      runner.replay.emplace(stream_.get(), sample_->turns(), estimate_us,
                            [&](int turn) { sample_->launch(configuration, kernels, turn); });
    });
  }

  void time(Runner& runner) {
    if (runner.replay) attempt(runner, [&] { spent_us_ += runner.times.emplace_back(runner.replay->time_us()); });
  }

  /// Of one family, or of all.
  [[nodiscard]] double quickest_us(std::optional<std::string_view> family) const {
    double quickest = std::numeric_limits<double>::infinity();
    for (const Runner& runner : runners_) {
      if (runner.has_failed() || (family && runner.entrant.choice.family != *family)) continue;
      quickest = std::min(quickest, std::ranges::min(runner.times));
    }
    return quickest;
  }

  /// The untuned choices stay, ours and the planner's, so that their times can be compared with the winner's.
  void drop_losers(int round) {
    const auto ours = std::ranges::find_if(runners_, [](const Runner& runner) { return runner.entrant.is_ours(); });
    for (Runner& runner : std::span(runners_).subspan(1)) {
      if (!runner.replay || (ours != runners_.end() && &runner == &*ours)) continue;
      const double family_us = quickest_us(runner.entrant.choice.family);
      const bool family_lost = round >= 2 && family_us > kFamilyMargin * quickest_us({});
      runner.lost_in_family = std::ranges::min(runner.times) > kMargins.at(round - 1) * family_us;
      if (family_lost || runner.lost_in_family) runner.replay.reset();
    }
  }

  [[nodiscard]] std::vector<Entrant> results() const {
    std::vector<Entrant> entrants;
    for (const Runner& runner : runners_) {
      Entrant& entrant = entrants.emplace_back(runner.entrant);
      if (runner.has_failed()) continue;
      entrant.rounds = static_cast<int>(runner.times.size());
      entrant.choice.measured_us = median_of(runner.times);
    }
    // One that left early was timed only while the GPU was cool, so it may seem quicker than it is.
    const auto place = [&](std::size_t i) {
      return std::tuple{runners_[i].lost_in_family, *entrants[i].choice.measured_us, i};
    };
    std::map<std::string_view, std::size_t> leaders;
    for (std::size_t i = 0; i < entrants.size(); ++i) {
      if (runners_[i].has_failed()) continue;
      std::size_t& leader = leaders.try_emplace(entrants[i].choice.family, i).first->second;
      if (place(i) < place(leader)) leader = i;
    }
    for (const auto& [family, leader] : leaders) entrants[leader].leads_family = true;
    return entrants;
  }

  int ordinal_;
  std::function<void(Stage, std::size_t, std::size_t)> report_;
  PrivateStream stream_;
  std::unique_ptr<Sample> sample_;
  std::vector<Runner> runners_;
  double least_estimate_us_ = std::numeric_limits<double>::infinity();
  double spent_us_ = 0;
};

}  // namespace

FamilyBests TuningOutcome::bests() const {
  FamilyBests bests;
  if (!failure.empty()) return bests;
  // Other failures of our kernels may pass, or be this machine's alone.
  for (const Entrant& entrant : entrants) {
    const bool lasts = entrant.is_wrong || !entrant.is_ours();
    if (entrant.rounds == 0 && lasts) merge_into(bests, {{entrant.choice.family, entrant.choice.config, {}}});
  }
  for (const Entrant& entrant : entrants) {
    const Choice& choice = entrant.choice;
    if (entrant.leads_family) merge_into(bests, {{choice.family, choice.config, choice.measured_us}});
  }
  return bests;
}

TuningOutcome tune(Request request, int ordinal, const Tuning::Callback& on_progress) {
  const Clock::time_point start = Clock::now();
  bool is_reporting = false;
  const auto report = [&](Stage stage, std::size_t done, std::size_t total) {
    is_reporting = true;
    if (on_progress) on_progress({request.op, request.problem, stage, static_cast<int>(done), static_cast<int>(total)});
    is_reporting = false;
  };
  request.measured.clear();
  TuningOutcome outcome;
  try {
    std::vector<std::shared_ptr<const Plan>> plans = Plan::all(request);
    outcome.offered = plans.size();
    if (plans.empty()) std::ignore = Plan::best(request)->configuration();  // Throws each family's reason.
    outcome.entrants = Race(request, ordinal, shortlist(std::move(plans)), report).run();
    if (std::ranges::none_of(outcome.entrants, &Entrant::leads_family)) {
      outcome.failure = "every candidate failed; the first: " + outcome.entrants.front().failure;
    }
  } catch (const std::exception& error) {
    if (is_reporting) throw;
    outcome.failure = error.what();
  }
  outcome.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  report(Stage::finished, outcome.entrants.size(), outcome.entrants.size());
  return outcome;
}

}  // namespace warpfit::planning
