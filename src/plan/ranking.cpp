#include "plan/ranking.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "hardware/architecture.hpp"
#include "jit/kernel.hpp"

namespace warpfit::planning {
namespace {

using hardware::Refusal;

/// Why the family is not even asked about the problem.
std::optional<Refusal> exclusion(const Contender& family, const Request& request) {
  const Device& device = request.device;
  if (device.is_cpu() && family.origin != Origin::host) {
    return Refusal{"the tensors are in host memory", "move them to a GPU"};
  }
  if (!device.is_cpu() && family.origin == Origin::host) {
    return Refusal{"the tensors are on a GPU", "move them to host memory"};
  }
  if (const FeatureSet missing = family.needs.without(device.features); !missing.empty()) {
    return Refusal{fmt::format("{} lacks {}", device.name, fmt::join(missing.names(), ", ")),
                   "use a GPU with those features; `warpfit gpus` lists them"};
  }
  if (device.rehearsed_on && family.origin == Origin::vendor) {
    return Refusal{"left out of a rehearsal, where it would run the stand-in GPU's code", "none needed"};
  }
  if (family.exempt) return std::nullopt;
  const FamilySet bit = family_named(family.name);
  if ((request.switches.disabled & bit) != 0) {
    return Refusal{"disabled by WARPFIT_DISABLE", "take it out of that variable"};
  }
  if ((request.switches.allowed & bit) == 0) return Refusal{"left out by only()", "name it there"};
  return std::nullopt;
}

/// The image that the family would load, if it has images of ours, or why its code is not to be had.
std::variant<std::optional<std::string>, Refusal> code_for(const Contender& family, const Request& request) {
  if (family.failure) return *family.failure;
  if (family.origin == Origin::vendor || family.origin == Origin::host) return std::optional<std::string>{};
  const auto target = family.origin == Origin::built_in
                          ? jit::built_in_target(request.device, request.toolchain)
                          : hardware::choose_target(request.device, request.toolchain, family.needs);
  if (const auto* refusal = std::get_if<Refusal>(&target)) return *refusal;
  return std::optional{std::get<hardware::Target>(target).name};
}

Evidence evidence_for(Origin origin, const Device& device) {
  if (origin == Origin::vendor) return Evidence::vendor;
  return origin == Origin::host || hardware::has_run_on(device) ? Evidence::proven : Evidence::rehearsed;
}

Tier tier_for(Origin origin, Evidence evidence) {
  if (origin == Origin::vendor) return Tier::vendor;
  return origin == Origin::compiled_at_run_time && evidence == Evidence::proven ? Tier::proven : Tier::rest;
}

Option option_for(const Contender& family, const std::shared_ptr<const Configuration>& configuration,
                  const Device& device) {
  Summary summary = configuration->summary();
  const Evidence evidence = evidence_for(family.origin, device);
  return {configuration,
          tier_for(family.origin, evidence),
          {.family = std::string(family.name),
           .config = std::move(summary.config),
           .shared_bytes = summary.shared_bytes,
           .threads = summary.threads,
           .evidence = evidence,
           .estimated_us = summary.estimated_us,
           .notes = std::move(summary.notes)}};
}

void apply_measurement(const Request& request, Option& option) {
  for (const auto& [family, config, us] : request.measured) {
    if (family != option.choice.family || config != option.choice.config) continue;
    option.tier = Tier::measured;
    option.choice.measured_us = us;
  }
}

std::variant<std::vector<Option>, Refusal> options_of(const Contender& family, const Request& request) {
  if (auto excluded = exclusion(family, request)) return *std::move(excluded);
  const auto target = hardware::choose_target(request.device, request.toolchain, family.needs);
  const bool is_narrowed = family.origin == Origin::compiled_at_run_time && target.index() == 0;
  auto offer = family.offer(is_narrowed ? hardware::seen_through(std::get<0>(target), request.device) : request.device);
  if (auto* refusal = std::get_if<Refusal>(&offer)) return std::move(*refusal);
  std::vector<Option> options;
  for (const auto& configuration : std::get<Configurations>(offer)) {
    Option option = option_for(family, configuration, request.device);
    apply_measurement(request, option);
    if (option.choice.shared_bytes <= request.device.shared_bytes_per_block) options.push_back(std::move(option));
  }
  if (!options.empty()) return options;
  return Refusal{fmt::format("no configuration fits {} bytes of shared memory", request.device.shared_bytes_per_block),
                 "use a GPU with more"};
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
  const char* rule = chosen.tier == Tier::vendor ? "a vendor library that covers the call goes first"
                                                 : "a family that is tuned for this architecture goes first";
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
  for (const Contender& family : request.contenders) {
    const auto refuse = [&](const Refusal& refusal) -> const Rejection& {
      return ranking.refused.emplace_back(Rejection{std::string(family.name), refusal.reason, refusal.remedy});
    };
    auto offered = options_of(family, request);
    if (const auto* refusal = std::get_if<Refusal>(&offered)) {
      refuse(*refusal);
      continue;
    }
    auto& options = std::get<std::vector<Option>>(offered);
    const auto code = code_for(family, request);
    if (const auto* refusal = std::get_if<Refusal>(&code)) {
      const Rejection& rejection = refuse(*refusal);
      const Option& best = *std::ranges::min_element(options, goes_before);
      if (best_missing && !goes_before(best, *best_missing)) continue;
      best_missing = best;
      ranking.setback = Setback{rejection, best.choice.estimated_us};
      continue;
    }
    for (Option& option : options) option.choice.target = std::get<0>(code);
    std::ranges::move(options, std::back_inserter(ranking.options));
  }
  std::ranges::stable_sort(ranking.options, goes_before);
  if (best_missing && (ranking.options.empty() || goes_before(ranking.options.front(), *best_missing))) {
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
      notes.push_back("a fallback from " + *decision.fell_back_from);
    }
  }
  for (const Contender& family : request.contenders) {
    if (chosen && chosen->choice.family == family.name) continue;
    const auto best = std::ranges::find(ranking.options, family.name,
                                        [](const Option& option) -> std::string_view { return option.choice.family; });
    if (chosen && best != ranking.options.end()) {
      decision.rejected.push_back({best->choice.family, why_it_lost(*best, *chosen),
                                   fmt::format("none needed; only(\"{}\") runs it anyway", family.name)});
    } else {
      decision.rejected.push_back(*std::ranges::find(ranking.refused, family.name, &Rejection::family));
    }
  }
  return decision;
}

}  // namespace warpfit::planning
