#include "cli/selftest_children.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <set>
#include <tuple>

#include "cli/child.hpp"
#include "hardware/driver.hpp"
#include "hardware/venue.hpp"
#include "jit/parallel.hpp"
#include "plan/images.hpp"
#include "plan/probe.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

using planning::Outcome;
using planning::Verdict;

/// For starting CUDA, which is slow on a machine with many sleeping GPUs.
constexpr std::chrono::seconds kStartLimit{120};

template <class Value, class Visit>
void visit_fields(Value& subject, const Visit& visit) {
  auto& [name, capability, features, sms, threads, block_bytes, sm_bytes, memory, bandwidth, clock, tensor_flops,
         fp32_flops, rehearsed_on] = subject.device;
  visit(subject.ordinal, subject.site.gpu, subject.site.driver, name, capability.major, capability.minor, sms, threads,
        block_bytes, sm_bytes, memory, bandwidth, clock, tensor_flops, fp32_flops);
}

Json json_of(const Subject& subject) {
  const Device& device = subject.device;
  Json json{{"features", std::bit_cast<std::uint32_t>(device.features)}};
  if (device.rehearsed_on) json["rehearsed_on"] = {device.rehearsed_on->major, device.rehearsed_on->minor};
  visit_fields(subject, [&](const auto&... fields) { json["fields"] = Json::array({fields...}); });
  return json;
}

Subject subject_from(const Json& json) {
  Subject subject;
  subject.device.features = std::bit_cast<FeatureSet>(json["features"].get<std::uint32_t>());
  if (json.contains("rehearsed_on")) subject.device.rehearsed_on = {json["rehearsed_on"][0], json["rehearsed_on"][1]};
  visit_fields(subject, [&](auto&... fields) {
    std::size_t i = 0;
    (json["fields"][i++].get_to(fields), ...);
  });
  return subject;
}

Json survey_here(const Selftest& selftest) {
  std::optional<Rehearsal> rehearsal;
  if (selftest.as) rehearsal.emplace(*selftest.as);
  if (const auto problem = hardware::driver_problem()) {
    if (selftest.as) hardware::throw_refusal({"a rehearsal needs a GPU: " + problem->reason, problem->remedy});
    const Device& cpu = Device::at(kHost);
    return {{"no_gpu", problem->reason}, {"subjects", Json::array({json_of({kHost, cpu, planning::site_of(cpu)})})}};
  }
  Json survey;
  std::set<std::string> models;
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    const planning::Site site = planning::site_of(Device::at(ordinal));
    if (models.insert(site.gpu).second)
      survey["subjects"].push_back(json_of({ordinal, hardware::device_for(ordinal), site}));
  }
  return survey;
}

Verdict verdict_of(const Check& check, int ordinal) {
  try {
    return planning::probe(*check.request, check.option, planning::load_kernels(check.option, ordinal), ordinal);
  } catch (const std::exception& error) {
    return planning::verdict_from(error);
  }
}

/// The driver compiles PTX as it loads it, which would otherwise take most of the time, on one core.
void preload(std::span<const Check> checks, int ordinal, const Child::Send& send) {
  const auto load = [&](std::size_t i) {
    const Choice& choice = checks[i].option.choice;
    if (choice.image == ImageKind::built_in || !hardware::Target{choice.target.value_or("")}.is_ptx()) return;
    try {
      std::ignore = planning::load_kernels(checks[i].option, ordinal);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its check will meet the error again.
    }
  };
  jit::in_parallel(checks.size(), load, [&](std::size_t /*done*/) { send({{"step", "loading"}}); });
}

void check_here(const Selftest& selftest, int ordinal, std::span<const Check> checks, const Child::Send& send) {
  std::optional<Rehearsal> rehearsal;
  if (selftest.as) rehearsal.emplace(*selftest.as);
  std::optional<hardware::ContextGuard> context;
  if (ordinal != kHost) context.emplace(ordinal);
  for (std::size_t i = 0; i < checks.size(); ++i) {
    // The batches double, so that a crash wastes little.
    if (std::has_single_bit(i)) preload(checks.subspan(i, std::min(i, checks.size() - i)), ordinal, send);
    send({{"step", "checking"}});
    const Verdict verdict = verdict_of(checks[i], ordinal);
    const bool is_lost = context && hardware::driver().cuCtxSynchronize() != CUDA_SUCCESS;
    send({{"step", "done"}, {"outcome", verdict.outcome}, {"reason", verdict.reason}});
    if (is_lost) return;
  }
}

}  // namespace

Survey survey_machine(const Selftest& selftest) {
  Child child([&](const Child::Send& send) { send(survey_here(selftest)); });
  const std::optional<Json> found = child.receive(kStartLimit);
  if (!found) throw Error(ErrorKind::runtime, "looking for GPUs " + child.ending());
  Survey survey;
  for (const Json& subject : found->at("subjects")) survey.subjects.push_back(subject_from(subject));
  if (found->contains("no_gpu")) survey.no_gpu = found->at("no_gpu").get<std::string>();
  return survey;
}

void run_checks(const Selftest& selftest, int ordinal, std::span<Check> checks,
                const std::function<void(std::size_t)>& done) {
  for (std::size_t next = 0; next < checks.size();) {
    const std::size_t first = next;
    const auto settle = [&](const Verdict& verdict) {
      checks[next].verdict = verdict;
      done(next++);
    };
    Child child([&](const Child::Send& send) { check_here(selftest, ordinal, checks.subspan(first), send); });
    bool is_checking = false;
    while (const std::optional<Json> message =
               child.receive(is_checking ? std::chrono::seconds(selftest.seconds) : kStartLimit)) {
      is_checking = message->at("step") == "checking";
      if (message->at("step") == "done") settle({message->at("outcome"), message->at("reason")});
    }
    if (is_checking) settle({Outcome::crashed, "its check " + child.ending()});
    if (next == first) throw Error(ErrorKind::runtime, "starting CUDA " + child.ending());
  }
}

}  // namespace warpfit::cli
