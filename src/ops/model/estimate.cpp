#include "ops/model/estimate.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ops/attention/problem.hpp"
#include "plan/plan.hpp"

namespace warpfit::ops::model {
namespace {

/// Of a GPU's nominal memory. The driver, error correction and a small batch's activations take the rest.
constexpr double kUsableShare = 0.92;
constexpr double kWorthwhileSpeedUp = 1.25;
constexpr double kGiB = 1 << 30;

double usable_bytes(const Device& device) { return kUsableShare * static_cast<double>(device.memory_bytes); }

DType best_half(const Device& device) {
  return device.features.has(Feature::bf16_tensor_cores) ? DType::bf16 : DType::fp16;
}

double state_bytes(const Model& model, const Use& use, const Weights& weights) {
  if (use.pass != Pass::train) return cache_bytes(model, use);
  return 3 * static_cast<double>(weights.trained) * size_of(use.dtype);
}

PlannedStep plan_step(const Step& step, const Device& device, const Toolchain& toolchain) {
  const auto calls = static_cast<double>(step.calls);
  if (!step.job) return {.total_us = calls * planning::roofline_us(device, step.unplanned)};
  const planning::Request request = step.job(device, toolchain, Sizes::given).front();
  PlannedStep planned{planning::Plan::best(request)->decision(), request.work};
  if (const std::optional<Choice>& chosen = planned.decision->chosen) {
    // A rehearsal's measurements are the stand-in's.
    const double us = device.rehearsed_on ? chosen->estimated_us : chosen->measured_us.value_or(chosen->estimated_us);
    const double launch = std::min(us, planning::kLaunchUs);
    planned.total_us = calls * (launch + ((us - launch) * step.share));
  }
  return planned;
}

Estimate plan_steps(const std::vector<Step>& steps, const Device& device, const Toolchain& toolchain) {
  Estimate estimate{.device = device, .total_us = 0};
  for (const Step& step : steps) {
    const PlannedStep& planned = estimate.steps.emplace_back(plan_step(step, device, toolchain));
    if (planned.decision && !planned.decision->chosen) estimate.total_us.reset();
    if (estimate.total_us) *estimate.total_us += planned.total_us;
  }
  return estimate;
}

void judge_attention(Estimate& estimate) {
  std::set<std::string> families;
  for (const PlannedStep& step : estimate.steps) {
    if (!step.decision || (step.decision->op != kAttention && step.decision->op != kAttentionBackward)) continue;
    families.insert(step.decision->chosen ? step.decision->chosen->family : "nothing");
  }
  const std::string names = fmt::to_string(fmt::join(families, " and "));
  estimate.flash_attention = !estimate.device.is_cpu() && !families.contains("simt") && !families.contains("nothing");
  estimate.attention = estimate.flash_attention ? fmt::format("fused on tensor cores, by {}", names)
                                                : fmt::format("not on tensor cores: it runs on {}", names);
}

/// What else the user might ask for.
class Adviser {
 public:
  Adviser(const ModelExplanation& asked, Estimate& estimate) : asked_(asked), estimate_(estimate) {}

  void on_kernels() const {
    std::set<std::string> seen;
    for (const PlannedStep& step : estimate_.steps) {
      if (!step.decision || (step.decision->chosen && !step.decision->fell_back_from)) continue;
      for (const Rejection& rejection : step.decision->rejected) {
        if (step.decision->chosen && rejection.family != step.decision->fell_back_from) continue;
        if (!seen.insert(rejection.remedy).second) continue;
        add(fmt::format("{} cannot use {}: {}", step.decision->op, rejection.family, rejection.reason),
            rejection.remedy);
      }
    }
  }

  void on_dtype() const {
    const Device& device = estimate_.device;
    Use use = asked_.use;
    use.dtype = best_half(device);
    if (device.is_cpu() || use.dtype == asked_.use.dtype || !estimate_.total_us) return;
    const std::optional<double> us = plan_steps(steps_of(asked_.model, use), device, asked_.toolchain).total_us;
    if (!us || *estimate_.total_us < kWorthwhileSpeedUp * *us) return;
    const bool may_overflow = use.dtype == DType::fp16 && asked_.model.overflows_fp16;
    add(fmt::format("this GPU has no tensor cores for {}", name_of(asked_.use.dtype)),
        fmt::format(
            "use {}, which is estimated {:.1f}x as fast{}", name_of(use.dtype), *estimate_.total_us / *us,
            may_overflow ? ", if the outputs stay finite: this architecture's activations can overflow it" : ""));
  }

  void on_memory() const {
    const double room = usable_bytes(estimate_.device);
    const auto excess = [&](std::string_view what, double bytes) {
      return fmt::format("{} take {:.1f} GiB, and about {:.1f} GiB is usable", what, bytes / kGiB, room / kGiB);
    };
    const double needed = asked_.weights.bytes + asked_.state_bytes;
    const std::string spread =
        fmt::format("shard it over {} or more such GPUs", std::ceil(needed / std::max(room, 1.0)));
    if (!estimate_.weights_fit) {
      const std::optional<std::string> narrower = narrower_weights(room);
      add(excess("the weights", asked_.weights.bytes), narrower ? fmt::format("{}, or {}", *narrower, spread) : spread);
    } else if (!estimate_.fits && asked_.use.pass == Pass::train) {
      add(excess("the weights, gradients and AdamW's moments", needed), "train a LoRA adapter, or " + spread);
    } else if (!estimate_.fits) {
      add(excess("the weights and the key-value cache", needed), "use a smaller batch, or shorter sequences");
    }
  }

 private:
  void add(const std::string& problem, const std::string& remedy) const {
    estimate_.fixes.push_back({problem, remedy});
  }

  /// The least change that makes them fit.
  [[nodiscard]] std::optional<std::string> narrower_weights(double room) const {
    Model model = asked_.model;
    const DType half = best_half(estimate_.device);
    for (const std::string_view format : {"", "fp8", "nvfp4"}) {
      if (!format.empty()) model.quantization = Quantization::named(format);
      if (const double bytes = weights_of(model, half).bytes; bytes <= room) {
        const std::string change = format.empty() ? std::string(name_of(half)) : fmt::format("{} weights", format);
        return fmt::format("use {} ({:.1f} GiB)", change, bytes / kGiB);
      }
    }
    return std::nullopt;
  }

  const ModelExplanation& asked_;
  Estimate& estimate_;
};

}  // namespace

std::string ModelExplanation::problem() const {
  const std::optional<Format> format = model.quantization.format();
  return fmt::format("{}, {} x {} tokens, {}{}, {}", model.type, use.batch, use.seq, name_of(use.dtype),
                     format ? fmt::format(", {} weights", ops::parts_of(*format).name) : "", name_of(use.pass));
}

bool ModelExplanation::runs_everywhere() const {
  return std::ranges::all_of(estimates, [](const Estimate& it) { return it.weights_fit && it.total_us; });
}

ModelExplanation explain(const Model& model, const Asked& asked, const Machines& machines) {
  const Use use = use_of(model, asked);
  const Weights weights = weights_of(model, use.dtype);
  ModelExplanation answer{
      model, use, toolchain_of(machines), weights, state_bytes(model, use, weights), steps_of(model, use)};
  std::vector<std::string>& notes = answer.model.notes;
  if (!asked.dtype)
    notes.emplace_back(model.dtype ? "The dtype is the config's." : "The config gives no dtype, so bf16 is assumed.");
  if (use.dtype == DType::fp32)
    notes.emplace_back("In fp32 accelerate leaves products and attention to torch, whose kernels these stand for.");
  if (use.seq > model.positions)
    notes.push_back(fmt::format("The model was made for at most {} tokens.", model.positions));
  for (const Device& device : devices_of(machines)) {
    Estimate estimate = plan_steps(answer.steps, device, answer.toolchain);
    estimate.weights_fit = weights.bytes <= usable_bytes(device);
    estimate.fits = weights.bytes + answer.state_bytes <= usable_bytes(device);
    judge_attention(estimate);
    const Adviser adviser(answer, estimate);
    adviser.on_memory();
    adviser.on_dtype();
    adviser.on_kernels();
    answer.estimates.push_back(std::move(estimate));
  }
  return answer;
}

}  // namespace warpfit::ops::model
