#include "plan/ranking.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "plan/images.hpp"
#include "plan/options.hpp"

namespace warpfit::planning {
namespace {

bool has_never_run(const Option& option) { return option.choice.evidence == Evidence::compiled; }

/// Keeps a kernel whose instructions have never run only if selftest has passed it.
void withhold_untested(const Request& request, const Contender& family, Stock& stock) {
  // Doing without such a kernel is a fallback only once it was tried.
  const bool has_failed = family.failure || !family.failed_images.empty();
  if (!has_failed) std::erase_if(stock.wanted, has_never_run);
  std::optional<Verdict> failure;
  const std::size_t withheld = std::erase_if(stock.available, [&](const Option& option) {
    if (!has_never_run(option)) return false;
    const std::optional<Verdict> verdict = verdict_on(request, option);
    if (verdict && verdict->condemns()) failure = verdict;
    return !verdict || verdict->condemns() || !verdict->by_selftest;
  });
  for (Option& option : stock.available) {
    std::vector<std::string>& notes = option.choice.notes;
    if (has_never_run(option)) notes.emplace_back("`warpfit selftest` has passed it on this GPU and driver");
    if (withheld > 0)
      notes.push_back(fmt::format("{} other configurations wait for `warpfit selftest` to pass them", withheld));
  }
  if (withheld == 0 || !stock.available.empty()) return;
  stock.trouble = failure ? hardware::Refusal{"failed in selftest: " + failure->reason, std::string(kRecheckRemedy)}
                          : hardware::Refusal{"its evidence is only compiled: its instructions have never run on a GPU",
                                              std::string(kSelftestRemedy)};
}

bool goes_before(const Option& first, const Option& second) {
  const auto place = [](const Option& option) {
    return std::pair{option.tier, option.choice.measured_us.value_or(option.choice.estimated_us)};
  };
  return place(first) < place(second);
}

std::string why_it_lost(const Option& loser, const Option& chosen) {
  const bool both_measured = loser.choice.measured_us && chosen.choice.measured_us;
  const std::string times =
      both_measured
          ? fmt::format("measured {:.1f} us against {:.1f}", *loser.choice.measured_us, *chosen.choice.measured_us)
          : fmt::format("estimated {:.1f} us against {:.1f}", loser.choice.estimated_us, chosen.choice.estimated_us);
  if (goes_before(loser, chosen)) return "the planner's preference, but this plan is another: " + times;
  if (both_measured) return "slower: " + times;
  if (chosen.choice.measured_us) return "not timed by tuning, whose choice goes first: " + times;
  if (loser.tier == Tier::vendor && chosen.tier == Tier::proven) {
    return fmt::format("not loaded: {} is proven on this architecture and starts sooner", chosen.choice.family);
  }
  if (loser.choice.estimated_us >= chosen.choice.estimated_us) return "slower: " + times;
  const char* rule = "kernels that were compiled for the GPU go before the built-in ones";
  if (chosen.tier == Tier::vendor) rule = "a vendor library that covers the call goes first";
  if (chosen.tier == Tier::unlocked) rule = "a kernel for this chip's tensor cores that selftest has passed goes first";
  if (chosen.tier == Tier::proven) rule = "a family that is tuned for this architecture goes first";
  return fmt::format("{}, although {}", rule, times);
}

std::string condition_for(const Ranking& ranking, const Option& vendor) {
  const auto ours = std::ranges::find_if(
      ranking.options, [](const Option& option) { return option.choice.evidence != Evidence::vendor; });
  const std::string condition = fmt::format("conditional on {} loading", vendor.choice.family);
  if (ours == ranking.options.end()) return condition + "; none of our kernels is left to fall back on";
  return fmt::format("{}; our runner-up is {} ({}), estimated {:.1f} us", condition, ours->choice.family,
                     ours->choice.config, ours->choice.estimated_us);
}

}  // namespace

Ranking rank(const Request& request) {
  Ranking ranking;
  std::optional<Option> best_missing;
  std::string_view resumed;
  for (const Contender& family : request.contenders) {
    Stock stock = stock_of(family, request);
    withhold_untested(request, family, stock);
    if (stock.trouble) {
      const Rejection& rejection = ranking.refused.emplace_back(
          Rejection{std::string(family.name), stock.trouble->reason, stock.trouble->remedy});
      const auto best = std::ranges::min_element(stock.wanted, goes_before);
      if (best != stock.wanted.end() && (!best_missing || goes_before(*best, *best_missing))) {
        best_missing = *best;
        ranking.setback = Setback{rejection, best->choice.estimated_us};
      }
      if (!stock.available.empty()) resumed = family.name;
    }
    std::ranges::move(stock.available, std::back_inserter(ranking.options));
  }
  std::ranges::stable_sort(ranking.options, goes_before);
  // A family whose image failed tries its other images before the next family does.
  std::ranges::stable_partition(ranking.options, [&](const Option& it) { return it.choice.family == resumed; });
  if (best_missing && resumed.empty() &&
      (ranking.options.empty() || goes_before(ranking.options.front(), *best_missing))) {
    ranking.setback.reset();
  }
  return ranking;
}

Decision decide(const Request& request, const Ranking& ranking, const Option* chosen) {
  Decision decision{.op = request.op, .device = request.device};
  if (chosen) {
    std::vector<std::string>& notes = decision.chosen.emplace(chosen->choice).notes;
    notes.insert(notes.begin(), request.notes.begin(), request.notes.end());
    if (chosen->choice.evidence == Evidence::vendor) notes.push_back(condition_for(ranking, *chosen));
    if (ranking.setback) {
      decision.fell_back_from = ranking.setback->rejection.family;
      const bool is_own = decision.fell_back_from == chosen->choice.family;
      notes.push_back("a fallback from " + (is_own ? "an image that failed" : *decision.fell_back_from));
    }
  }
  for (const Contender& family : request.contenders) {
    if (const auto refused = std::ranges::find(ranking.refused, family.name, &Rejection::family);
        refused != ranking.refused.end()) {
      decision.rejected.push_back(*refused);
      continue;
    }
    if (!chosen || chosen->choice.family == family.name) continue;
    const auto best = std::ranges::find(ranking.options, family.name,
                                        [](const Option& option) -> std::string_view { return option.choice.family; });
    decision.rejected.push_back({best->choice.family, why_it_lost(*best, *chosen),
                                 fmt::format("none needed; only(\"{}\") runs it anyway", family.name)});
  }
  return decision;
}

}  // namespace warpfit::planning
