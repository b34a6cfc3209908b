#include "plan/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hardware/confinement.hpp"
#include "hardware/driver.hpp"
#include "plan/images.hpp"
#include "plan/log.hpp"
#include "plan/options.hpp"
#include "plan/probe.hpp"
#include "plan/scratch.hpp"
#include "plan/tally.hpp"

namespace warpfit::planning {
namespace {

constexpr double kMuchSlower = 2;

/// Such as "wgmma to mma".
std::string step_in_words(const Setback& setback, const Choice& choice) {
  const std::string& family = setback.rejection.family;
  if (family != choice.family) return fmt::format("{} to {}", family, choice.family);
  return fmt::format("an image of {} to {}", family, choice.bundle ? "one from " + *choice.bundle : "a compiled one");
}

void warn_if_much_slower(const Decision& decision, const Setback& setback) {
  const auto& [family, reason, remedy] = setback.rejection;
  const double ratio = decision.chosen->estimated_us / setback.estimated_us;
  if (ratio < kMuchSlower) return;
  log_once(decision.op + family,
           fmt::format("{} falls back from {}, an estimated {:.1f}x slower: {}. Remedy: {}\n", decision.op,
                       step_in_words(setback, *decision.chosen), ratio, reason, remedy));
}

/// Takes out of the request whoever made the choice's images, or else its whole family.
void rule_out(Request& request, const Choice& choice, std::string_view reason, std::string remedy, bool is_the_images) {
  Contender& family = *std::ranges::find(request.contenders, choice.family, &Contender::name);
  if (!is_the_images || family.origin != Origin::compiled_at_run_time) {
    family.failure = hardware::Refusal{fmt::format("failed: {}", reason), std::move(remedy)};
    return;
  }
  const std::string image = choice.bundle ? "image from " + *choice.bundle : "compiled image";
  family.failed_images.push_back(
      {choice.bundle, choice.config, {fmt::format("its {} failed: {}", image, reason), std::move(remedy)}});
}

}  // namespace

std::shared_ptr<const Plan> Plan::best(Request request) {
  Ranking ranking = rank(request);
  while (!ranking.options.empty()) {
    Option& first = ranking.options.front();
    take_from_bundle(request, first);
    const std::optional<Verdict> verdict = verdict_on(request, first);
    if (!verdict || !verdict->condemns()) break;
    rule_out(request, first.choice, verdict->reason, std::string(kRecheckRemedy), true);
    ranking = rank(request);
  }
  return std::make_shared<Plan>(std::make_shared<Request>(std::move(request)), ranking,
                                ranking.options.empty() ? nullptr : ranking.options.data(), true);
}

std::vector<std::shared_ptr<const Plan>> Plan::all(Request request) {
  Ranking ranking = rank(request);
  ranking.setback.reset();
  for (Option& option : ranking.options) take_from_bundle(request, option);
  const auto shared = std::make_shared<Request>(std::move(request));
  std::vector<std::shared_ptr<const Plan>> plans;
  plans.reserve(ranking.options.size());
  for (const Option& option : ranking.options) plans.push_back(std::make_shared<Plan>(shared, ranking, &option, false));
  return plans;
}

Plan::Plan(std::shared_ptr<const Request> request, const Ranking& ranking, const Option* chosen, bool gives_way)
    : request_(std::move(request)),
      decision_(decide(*request_, ranking, chosen)),
      option_(chosen ? *chosen : Option{}),
      setback_(ranking.setback),
      gives_way_(gives_way) {}

void Plan::require_runnable() const {
  if (!option_.configuration) {
    throw Error(ErrorKind::unsupported, fmt::format("cannot run {}: {}", request_->problem, decision_.explanation()));
  }
  if (setback_ && request_->switches.strict) {
    const auto& [family, reason, remedy] = setback_->rejection;
    throw Error(ErrorKind::unsupported,
                fmt::format("WARPFIT_STRICT forbids {} ({}) to fall back from {}: {}. Remedy: {}", decision_.op,
                            request_->problem, step_in_words(*setback_, option_.choice), reason, remedy));
  }
}

void Plan::prepare() const {
  require_runnable();
  std::ignore = fetch_images(*request_, option_);
}

const Configuration& Plan::configuration() const {
  require_runnable();
  return *option_.configuration;
}

std::span<const jit::Kernel> Plan::kernels(int ordinal) const {
  require_runnable();
  std::optional<hardware::ContextGuard> context;
  if (ordinal != kHost) context.emplace(ordinal);
  return loaded_.get(ordinal, [&] { return load(ordinal); }).kernels;
}

Plan::Loaded Plan::load(int ordinal) const {
  auto [kernels, why_unchecked] = load_checked(*request_, option_, ordinal);
  ReportEntry entry{decision_, ordinal, request_->problem, 0, request_->work};
  if (why_unchecked) entry.decision.chosen->notes.push_back("its first-use check was put off: " + *why_unchecked);

  if (request_->switches.log) log(fmt::format("{}: {}", request_->problem, entry.decision.explanation()));
  if (setback_) warn_if_much_slower(decision_, *setback_);
  return {std::move(kernels), std::make_shared<Record>(std::move(entry))};
}

const Plan* Plan::give_way(const Error& error, bool is_the_images) const {
  const std::scoped_lock lock(successor_mutex_);
  if (!has_successor_) {
    Request request = *request_;
    const Choice& choice = option_.choice;
    const bool was_compiled = is_the_images && choice.image == ImageKind::compiled;
    rule_out(request, choice, error.what(),
             fmt::format("{}, or set WARPFIT_DISABLE={} so that it is not tried",
                         was_compiled ? "name another compiler in WARPFIT_NVRTC" : "fix that", choice.family),
             is_the_images);
    successor_ = best(std::move(request));
    has_successor_ = true;
  }
  return successor_.get();
}

const Plan* Plan::attempt(const Erased& erased, int ordinal, Workspace workspace, Stream stream) const {
  if (has_successor_) return successor_.get();
  require_runnable();
  Tally* const tally = Tally::current();
  if (tally != nullptr && tally->is_dry()) {
    tally->add_planned(request_->work);
    return nullptr;
  }
  std::optional<hardware::ContextGuard> context;
  if (ordinal != kHost) context.emplace(ordinal);

  const Loaded* loaded = nullptr;
  try {
    loaded = &loaded_.get(ordinal, [&] { return load(ordinal); });
    const std::size_t bytes = erased.workspace_bytes(*this, erased.call);
    const Scratch scratch(bytes > workspace.bytes ? bytes : 0, ordinal, stream);
    const hardware::Confinement confined(decision_.device, ordinal, stream);
    erased.launch(*this, erased.call, loaded->kernels, scratch.data() ? scratch.data() : workspace.data,
                  confined.stream());
  } catch (const Crash&) {
    throw;
  } catch (const Error& error) {
    // Any other failure of a launch may have written to the output, or comes from the caller's stream or memory.
    const bool is_the_familys = loaded == nullptr || error.kind() == ErrorKind::unsupported;
    if (!gives_way_ || !is_the_familys) throw;
    return give_way(error, loaded == nullptr);
  }
  count_call(loaded->record);
  if (tally != nullptr) tally->add_call(loaded->record);
  return nullptr;
}

}  // namespace warpfit::planning
