#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cli/commands.hpp"
#include "cli/packages.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"
#include "hardware/driver.hpp"
#include "hardware/venue.hpp"
#include "hardware/version_json.hpp"
#include "jit/bundle.hpp"
#include "jit/nvrtc.hpp"
#include "ops/attention/cudnn/library.hpp"
#include "ops/linear/cublaslt_library.hpp"
#include "ops/linear/cutlass/module.hpp"
#include "ops/linear/work.hpp"
#include "plan/plan.hpp"
#include "plan/tuning_store.hpp"
#include "plan/verdicts.hpp"
#include "warpfit/cache.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

/// Decoding and a batch, in the dtypes and with the options that decide which family can run them.
std::vector<Shape> usual_calls() {
  using ops::AttentionShape, ops::LinearShape;
  return {
      LinearShape{.m = 16, .n = 4096, .k = 4096, .dtype = DType::fp16},
      LinearShape{.m = 4096, .n = 4096, .k = 4096, .dtype = DType::bf16},
      LinearShape{.m = 4096, .n = 4096, .k = 4096, .dtype = DType::fp16, .activation = Activation::silu, .gated = true},
      LinearShape{.m = 16, .n = 4096, .k = 4096, .dtype = DType::fp16, .format = Format::fp8},
      LinearShape{.m = 4096, .n = 4096, .k = 4096, .dtype = DType::fp16, .format = Format::fp8},
      LinearShape{.m = 4096, .n = 4096, .k = 4096, .dtype = DType::fp32},
      AttentionShape{.heads = 32, .seq = 4096, .head_dim = 128, .dtype = DType::fp16, .causal = true},
      AttentionShape{.heads = 32, .seq = 4096, .head_dim = 128, .dtype = DType::fp16, .causal = true, .backward = true},
  };
}

/// What is on the machine, and what to fix.
class Findings {
 public:
  void found(std::string_view part, const std::string& words, Json details) {
    parts_.push_back({std::string(part), words});
    json_[part] = std::move(details);
  }

  void missing(std::string_view part, const hardware::Refusal& why) {
    found(part, "none", nullptr);
    advise(why);
  }

  void advise(const hardware::Refusal& why) {
    const Json fix{{"problem", why.reason}, {"remedy", why.remedy}};
    if (std::ranges::find(fixes_, fix) != fixes_.end()) return;
    fixes_.push_back(fix);
    advice_ += fmt::format("- {}\n  Remedy: {}\n", why.reason, why.remedy);
  }

  [[nodiscard]] Answer answer(const std::vector<ops::Explanation>& calls) const {
    Json json = json_;
    json["calls"] = Json::array();
    for (const ops::Explanation& call : calls) json["calls"].push_back(Json::parse(call.json()));
    json["fixes"] = fixes_;
    return {.text = fmt::format("{}\n{}\n{}", table(parts_), plans_table(calls),
                                advice_.empty() ? "Nothing to fix.\n" : "To fix:\n" + advice_),
            .json = json,
            .fine = std::ranges::all_of(calls, &ops::Explanation::runs_everywhere)};
  }

 private:
  std::vector<Row> parts_;
  Json json_;
  std::vector<Json> fixes_;
  std::string advice_;
};

/// What calls are planned for: the GPUs or what they rehearse, or the CPU on a machine without one.
std::vector<Device> look_for_gpus(Findings& findings) {
  std::vector<Device> gpus;
  std::string words;
  Json details = Json::array();
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    const Device& gpu = Device::at(ordinal);
    gpus.push_back(hardware::device_for(ordinal));
    const std::string capability = hardware::to_string(gpu.capability);
    words += fmt::format("{}{} ({}, {} SMs)", ordinal == 0 ? "" : ", ", gpu.name, capability, gpu.sms);
    details.push_back({{"name", gpu.name}, {"capability", capability}, {"sms", gpu.sms}});
  }
  findings.found("gpus", gpus.empty() ? "none" : words, details);
  if (const auto problem = hardware::driver_problem()) findings.advise(*problem);
  if (gpus.empty()) return {Device::at(kHost)};
  if (const Device& role = gpus.front(); role.rehearsed_on) {
    findings.found("rehearsal", fmt::format("as {}, by WARPFIT_AS", role.name), role.name);
    findings.advise({fmt::format("calls are planned for {}, and are slower than this machine allows", role.name),
                     "unset WARPFIT_AS, unless you are testing"});
  }
  return gpus;
}

void look_for_library(Findings& findings, std::string_view family, const std::function<std::string()>& load) {
  // Which version would do depends on the driver.
  if (gpu_count() == 0) {
    findings.found(family, "not looked for without a GPU", nullptr);
    return;
  }
  try {
    findings.found(family, load(), true);
  } catch (const Error& error) {
    findings.missing(family, {error.what(),
                              fmt::format("install it, or calls planned on {} will fall back to mma or simt", family)});
  }
}

void look_for_software(Findings& findings) {
  const auto driver = hardware::driver_version();
  findings.found("driver", driver ? "CUDA " + hardware::to_string(*driver) : "none", hardware::version_json(driver));

  if (const auto* compiler = std::get_if<jit::Compiler>(&jit::installed_compiler())) {
    const std::string version = hardware::to_string(compiler->version);
    findings.found("nvrtc", fmt::format("{}, {}", version, compiler->path.string()),
                   {{"version", version}, {"path", compiler->path.string()}});
  } else {
    findings.missing("nvrtc", std::get<hardware::Refusal>(jit::installed_compiler()));
  }

  look_for_library(findings, "cublaslt", [] {
    std::ignore = ops::cublaslt();
    return "loads";
  });
  look_for_library(findings, "cudnn", ops::cudnn::loaded_version);
}

void look_for_cutlass(Findings& findings, const std::vector<Device>& devices) {
  const auto& installed = ops::cutlass_module::installed();
  if (const auto* found = std::get_if<ops::cutlass_module::Module>(&installed)) {
    findings.found(
        "cutlass",
        fmt::format("{} for {}, {}", found->cutlass_version, fmt::join(found->targets(), ", "), found->path.string()),
        {{"version", found->cutlass_version}, {"targets", found->targets()}, {"path", found->path.string()}});
    return;
  }
  findings.found("cutlass", "none", nullptr);
  const auto& [reason, remedy] = std::get<hardware::Refusal>(installed);
  for (const Device& device : devices) {
    if (!device.features.has(Feature::block_scaled_mma) || device.rehearsed_on) continue;
    findings.advise({fmt::format("cutlass is not used on {}: {}", device.name, reason), remedy});
  }
}

void look_at_cache(Findings& findings) {
  const CacheInfo cache = cache_info();
  findings.found("cache", cache.directory ? cache.directory->string() : "none", show_cache().json);
  if (!cache.problem.empty()) {
    findings.advise({"kernels are compiled anew in each process: " + cache.problem,
                     "set WARPFIT_CACHE_DIR to a folder that you can write"});
  }
}

void look_at_bundles(Findings& findings) {
  const jit::Bundles& bundles = jit::Bundles::loaded();
  std::vector<std::string> words;
  Json details = Json::array();
  for (const auto& [name, path, images, targets] : bundles.opened()) {
    std::vector<std::string> names;
    std::ranges::transform(targets, std::back_inserter(names), &hardware::Target::name);
    words.push_back(fmt::format("{} ({} images)", name, images));
    details.push_back({{"path", path.string()}, {"images", images}, {"targets", names}});
  }
  findings.found("bundles", words.empty() ? "none" : fmt::to_string(fmt::join(words, ", ")), details);
  for (const hardware::Refusal& skipped : bundles.skipped()) findings.advise(skipped);
}

void look_at_tuning(Findings& findings) {
  const std::string path = planning::tuning_file().string();
  if (path.empty()) {
    findings.found("tuning", "none", nullptr);
    return;
  }
  try {
    const std::size_t results = planning::read_tuning_file(path).size();
    findings.found("tuning", fmt::format("{} ({} results)", path, results), {{"path", path}, {"results", results}});
  } catch (const Error& error) {
    findings.missing("tuning", {error.what(), "correct or remove that file, or name another in WARPFIT_TUNING"});
  }
}

void look_at_verdicts(Findings& findings) {
  constexpr std::size_t kMostListed = 5;
  Json details = Json::array();
  std::set<std::string> models;
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    const planning::Site site = planning::site_of(Device::at(ordinal));
    if (!models.insert(site.gpu).second) continue;
    for (const planning::Verdict& failure : planning::recorded_failures(site)) {
      details.push_back({{"gpu", site.gpu}, {"kernel", failure.kernel}, {"reason", failure.reason}});
      if (details.size() > kMostListed) continue;
      findings.advise({fmt::format("{} failed on {}: {}", failure.kernel, site.gpu, failure.reason),
                       std::string(planning::kRecheckRemedy)});
    }
  }
  findings.found("failures", details.empty() ? "none" : fmt::format("{} kernels are barred", details.size()), details);
}

void look_at_packages(Findings& findings) {
  const Packages packages = examine_packages();
  findings.found("packages", packages.words, packages.details);
  for (const hardware::Refusal& problem : packages.problems) findings.advise(problem);
}

/// Passes on why a call runs below the device's best, or not at all.
void advise_on(const Decision& plan, Findings& findings) {
  for (const Rejection& rejection : plan.rejected) {
    const bool is_locked = rejection.remedy == planning::kSelftestRemedy;
    if (plan.chosen && plan.fell_back_from != rejection.family && !is_locked) continue;
    const bool still_runs = plan.chosen && plan.chosen->family == rejection.family;
    findings.advise({fmt::format("{} {} on {}: {}", rejection.family, still_runs ? "runs another image" : "is not used",
                                 plan.device.name, rejection.reason),
                     rejection.remedy});
  }
}

}  // namespace

Answer examine_machine() {
  Findings findings;
  const std::vector<Device> devices = look_for_gpus(findings);
  look_for_software(findings);
  look_for_cutlass(findings, devices);
  look_at_cache(findings);
  look_at_bundles(findings);
  look_at_tuning(findings);
  look_at_verdicts(findings);
  look_at_packages(findings);

  std::vector<ops::Explanation> calls;
  const Toolchain toolchain = Toolchain::installed();
  for (const Shape& shape : usual_calls()) {
    const ops::Job job = std::visit([](const auto& it) { return ops::job_for(it); }, shape);
    const std::string problem = std::visit([](const auto& it) { return ops::in_words(it); }, shape);
    ops::Explanation& call = calls.emplace_back(ops::Explanation{.problem = problem, .toolchain = toolchain});
    for (const Device& device : devices) {
      const auto best = planning::Plan::best(job(device, toolchain, ops::Sizes::given).front());
      call.op = best->decision().op;
      advise_on(call.plans.emplace_back(best->decision()), findings);
    }
  }
  return findings.answer(calls);
}

}  // namespace warpfit::cli
