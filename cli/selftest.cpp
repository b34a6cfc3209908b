#include "cli/selftest.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "cli/progress.hpp"
#include "cli/selftest_children.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"
#include "hardware/version_json.hpp"
#include "jit/parallel.hpp"
#include "plan/images.hpp"
#include "plan/options.hpp"
#include "plan/probe.hpp"
#include "warpfit/cache.hpp"

namespace warpfit::cli {
namespace {

using planning::Origin;
using planning::Outcome;

constexpr int kReportVersion = 1;

struct Checklist {
  std::vector<Check> checks;
  std::map<std::string, std::string> without_code;  ///< Families that would run here, and why they cannot be checked.
};

/// Options with the same identity run the same code. A built-in kernel chooses its code by the problem.
std::vector<std::string> identity_of(const planning::Request& request, const planning::Option& option) {
  const Choice& choice = option.choice;
  std::vector<std::string> identity{choice.target.value_or(""), choice.bundle.value_or("")};
  const std::vector<jit::Source> sources = option.configuration->sources();
  for (const jit::Source& source : sources) identity.push_back(source.text);
  if (sources.empty()) identity.insert(identity.end(), {request.op, request.problem, choice.family, choice.config});
  return identity;
}

/// All that the planner could choose or fall back on, whatever is on record about it.
Checklist list_checks(std::vector<planning::Request> requests) {
  Checklist list;
  std::set<std::vector<std::string>> seen;
  for (planning::Request& listed : requests) {
    const auto request = std::make_shared<const planning::Request>(std::move(listed));
    for (const planning::Contender& family : request->contenders) {
      if (family.origin == Origin::vendor || !request->sample) continue;
      auto [wanted, options, trouble] = planning::stock_of(family, *request);
      if (wanted.empty()) continue;
      if (trouble) list.without_code.emplace(family.name, trouble->reason);
      if (family.origin == Origin::compiled_at_run_time) {
        std::ranges::move(planning::bundled_options(family, *request), std::back_inserter(options));
      }
      for (planning::Option& option : options) {
        if (seen.insert(identity_of(*request, option)).second) list.checks.push_back({request, std::move(option)});
      }
    }
  }
  return list;
}

/// Children inherit the images, so this serves them even with no cache folder.
void compile_all(std::vector<Check>& checks, Progress& progress) {
  const auto compile = [&](std::size_t i) {
    try {
      checks[i].hashes = planning::fetch_images(*checks[i].request, checks[i].option);
    } catch (const Error& error) {
      checks[i].verdict = planning::verdict_from(error);
    }
  };
  jit::in_parallel(checks.size(), compile,
                   [&](std::size_t done) { progress.show(fmt::format("compiled {} of {}", done, checks.size())); });
  // A bundle may hold the very images that were compiled.
  std::set<std::vector<std::string>> seen;
  std::erase_if(checks, [&](const Check& check) {
    const ImageKind image = check.option.choice.image;
    const bool varies_by_problem = image == ImageKind::built_in || image == ImageKind::in_module;
    return !varies_by_problem && !check.hashes.empty() && !seen.insert(check.hashes).second;
  });
}

void record(const Check& check, const planning::Site& site) {
  if (check.hashes.empty() || !check.verdict) return;
  planning::Verdict verdict = *check.verdict;
  verdict.by_selftest = true;
  verdict.kernel = planning::kernel_in_words(*check.request, check.option);
  planning::record_verdict(check.hashes, site, verdict);
}

Checklist check_subject(const Selftest& selftest, const Subject& subject) {
  Progress progress;
  Checklist list = list_checks(selftest.problems(subject.device, Toolchain::installed()));
  compile_all(list.checks, progress);
  const auto failed_to_compile =
      std::ranges::stable_partition(list.checks, [](const Check& it) { return !it.verdict; });
  const std::span<Check> checks(list.checks.begin(), failed_to_compile.begin());
  run_checks(selftest, subject.ordinal, checks, [&](std::size_t i) {
    record(checks[i], subject.site);
    progress.show(fmt::format("checked {} of {} on {}", i + 1, checks.size(), subject.device.name));
  });
  // Checks share images, and a later pass must not erase a failure.
  for (const Check& check : checks) {
    if (check.verdict && check.verdict->condemns()) record(check, subject.site);
  }
  return list;
}

Json json_of(const Check& check, const planning::Verdict& verdict) {
  const Choice& choice = check.option.choice;
  return {{"op", check.request->op},
          {"problem", check.request->problem},
          {"family", choice.family},
          {"config", choice.config},
          {"target", choice.target ? Json(*choice.target) : Json()},
          {"bundle", choice.bundle ? Json(*choice.bundle) : Json()},
          {"evidence", name_of(choice.evidence)},
          {"images", check.hashes},
          {"verdict", name_of(verdict.outcome)},
          {"reason", verdict.reason.empty() ? Json() : Json(verdict.reason)}};
}

void report_on(const Subject& subject, const Checklist& list, Answer& answer) {
  struct Tally {
    int passed = 0;
    int checked = 0;
  };
  std::map<std::pair<std::string, std::string>, Tally> tallies;
  std::string problems;
  Json kernels = Json::array();
  for (const Check& check : list.checks) {
    const planning::Verdict verdict = check.verdict.value_or(planning::Verdict{});
    kernels.push_back(json_of(check, verdict));
    Tally& tally = tallies[{check.request->op, check.option.choice.family}];
    ++tally.checked;
    if (verdict.outcome == Outcome::passed) {
      ++tally.passed;
      continue;
    }
    answer.fine = false;
    problems += fmt::format("{} {}: {}\n", verdict.outcome == Outcome::unchecked ? "NOT CHECKED" : "FAILED",
                            planning::kernel_in_words(*check.request, check.option), verdict.reason);
  }
  if (kernels.empty()) {
    answer.fine = false;
    problems += "No kernel can run here; `warpfit doctor` says why.\n";
  }
  for (const auto& [family, why] : list.without_code)
    problems += fmt::format("Not all of {} is here: {}\n", family, why);

  std::vector<Row> rows{{"op", "family", "passed"}};
  for (const auto& [key, tally] : tallies) {
    rows.push_back({key.first, key.second, fmt::format("{} of {}", tally.passed, tally.checked)});
  }
  const Device& device = subject.device;
  answer.text += fmt::format("\n{}{}\n{}{}", subject.site.gpu, device.rehearsed_on ? ", as " + device.name : "",
                             table(rows), problems);
  answer.json["devices"].push_back(
      {{"gpu", subject.site.gpu},
       {"capability",
        device.is_cpu() ? Json() : hardware::version_json(device.rehearsed_on.value_or(device.capability))},
       {"as", device.rehearsed_on ? Json(device.name) : Json()},
       {"sms", device.sms},
       {"kernels", kernels},
       {"without_code", list.without_code}});
}

}  // namespace

Answer run_selftest(const Selftest& selftest) {
  const Survey survey = survey_machine(selftest);
  const std::optional<Version> nvrtc = Toolchain::installed().nvrtc;
  const std::string& driver = survey.subjects.front().site.driver;
  Answer answer{.text = fmt::format("warpfit {}, driver {}, NVRTC {}\n", WARPFIT_VERSION, driver,
                                    nvrtc ? hardware::to_string(*nvrtc) : "none"),
                .json = {{"version", kReportVersion},
                         {"warpfit", WARPFIT_VERSION},
                         {"driver", Toolchain::installed().driver ? Json(driver) : Json()},
                         {"nvrtc", hardware::version_json(nvrtc)},
                         {"no_gpu", survey.no_gpu ? Json(*survey.no_gpu) : Json()}}};
  if (survey.no_gpu)
    answer.text += fmt::format("There is no GPU, so only the cpu family is checked: {}\n", *survey.no_gpu);
  for (const Subject& subject : survey.subjects) report_on(subject, check_subject(selftest, subject), answer);

  const std::string unstored = survey.no_gpu ? "" : cache_info().problem;
  if (!unstored.empty()) answer.text += fmt::format("\nThe verdicts are not stored: {}\n", unstored);
  answer.json["stored"] = !survey.no_gpu && unstored.empty();
  answer.json["passed"] = answer.fine;
  return answer;
}

}  // namespace warpfit::cli
