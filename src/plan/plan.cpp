#include "plan/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <set>
#include <utility>

#include "hardware/confinement.hpp"
#include "hardware/driver.hpp"
#include "jit/image.hpp"
#include "plan/scratch.hpp"

namespace warpfit::planning {
namespace {

constexpr double kMuchSlower = 2;

void log(const std::string& text) { std::fputs(("warpfit: " + text).c_str(), stderr); }

bool is_first_mention(const std::string& topic) {
  static std::mutex mutex;
  static auto* const mentioned = new std::set<std::string>;  // Never destroyed: other threads may still call at exit.
  const std::scoped_lock lock(mutex);
  return mentioned->insert(topic).second;
}

void warn_if_much_slower(const Decision& decision, const Setback& setback) {
  const auto& [family, reason, remedy] = setback.rejection;
  const double ratio = decision.chosen->estimated_us / setback.estimated_us;
  if (ratio < kMuchSlower || !is_first_mention(decision.op + family)) return;
  log(fmt::format("{} falls back from {} to {}, an estimated {:.1f}x slower: {}. Remedy: {}\n", decision.op, family,
                  decision.chosen->family, ratio, reason, remedy));
}

}  // namespace

std::shared_ptr<const Plan> Plan::best(Request request) {
  const Ranking ranking = rank(request);
  return std::make_shared<Plan>(std::make_shared<Request>(std::move(request)), ranking,
                                ranking.options.empty() ? nullptr : ranking.options.data(), true);
}

std::vector<std::shared_ptr<const Plan>> Plan::all(Request request) {
  Ranking ranking = rank(request);
  ranking.setback.reset();
  const auto shared = std::make_shared<Request>(std::move(request));
  std::vector<std::shared_ptr<const Plan>> plans;
  plans.reserve(ranking.options.size());
  for (const Option& option : ranking.options) plans.push_back(std::make_shared<Plan>(shared, ranking, &option, false));
  return plans;
}

Plan::Plan(std::shared_ptr<const Request> request, const Ranking& ranking, const Option* chosen, bool gives_way)
    : request_(std::move(request)),
      decision_(decide(*request_, ranking, chosen)),
      configuration_(chosen ? chosen->configuration : nullptr),
      setback_(ranking.setback),
      gives_way_(gives_way) {}

void Plan::require_runnable() const {
  if (!configuration_) {
    throw Error(ErrorKind::unsupported, fmt::format("cannot run {}: {}", request_->problem, decision_.explanation()));
  }
  if (setback_ && request_->switches.strict) {
    const auto& [family, reason, remedy] = setback_->rejection;
    throw Error(ErrorKind::unsupported,
                fmt::format("WARPFIT_STRICT forbids {} ({}) to fall back from {} to {}: {}. Remedy: {}", decision_.op,
                            request_->problem, family, decision_.chosen->family, reason, remedy));
  }
}

void Plan::prepare() const {
  require_runnable();
  for (const jit::Source& source : configuration_->sources()) {
    std::ignore = jit::image_for(source, {*decision_.chosen->target});
  }
}

const Configuration& Plan::configuration() const {
  require_runnable();
  return *configuration_;
}

std::span<const jit::Kernel> Plan::kernels(int ordinal) const {
  require_runnable();
  std::optional<hardware::ContextGuard> context;
  if (ordinal != kHost) context.emplace(ordinal);
  return loaded_.get(ordinal, [&] { return load(ordinal); }).kernels;
}

Plan::Loaded Plan::load(int ordinal) const {
  std::vector<jit::Kernel> kernels;
  for (const jit::Source& source : configuration_->sources()) {
    kernels.push_back(jit::Kernel::load(source, {*decision_.chosen->target}, ordinal));
  }
  for (const jit::Kernel& kernel : configuration_->load_prebuilt(ordinal)) kernels.push_back(kernel);

  if (request_->switches.log) log(fmt::format("{}: {}", request_->problem, decision_.explanation()));
  if (setback_) warn_if_much_slower(decision_, *setback_);
  return {std::move(kernels),
          std::make_shared<Record>(ReportEntry{decision_, ordinal, request_->problem, 0, request_->work})};
}

const Plan* Plan::give_way(const Error& error) const {
  const std::scoped_lock lock(successor_mutex_);
  if (!has_successor_) {
    Request request = *request_;
    const Choice& choice = *decision_.chosen;
    std::ranges::find(request.contenders, choice.family, &Contender::name)->failure =
        hardware::Refusal{fmt::format("failed: {}", error.what()),
                          fmt::format("fix that, or set WARPFIT_DISABLE={} so that it is not tried", choice.family)};
    successor_ = best(std::move(request));
    has_successor_ = true;
  }
  return successor_.get();
}

const Plan* Plan::attempt(const Erased& erased, int ordinal, Workspace workspace, Stream stream) const {
  if (has_successor_) return successor_.get();
  require_runnable();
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
  } catch (const Error& error) {
    // Any other failure of a launch may have written to the output, or comes from the caller's stream or memory.
    const bool is_the_familys = loaded == nullptr || error.kind() == ErrorKind::unsupported;
    if (!gives_way_ || !is_the_familys) throw;
    return give_way(error);
  }
  count_call(loaded->record);
  return nullptr;
}

}  // namespace warpfit::planning
