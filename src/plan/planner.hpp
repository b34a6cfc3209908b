#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "plan/family.hpp"
#include "plan/plan.hpp"
#include "plan/ranking.hpp"
#include "plan/switches.hpp"
#include "plan/tuning_scope.hpp"
#include "plan/tuning_store.hpp"

namespace warpfit::planning {

/// A planner that holds this many plans forgets them all. Their kernels stay loaded, so planning again is quick.
inline constexpr std::size_t kMostPlans = 4096;

[[nodiscard]] inline std::size_t hash_words(std::initializer_list<std::int64_t> words) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(words.begin()), words.size() * 8});
}

template <class Problem, class Call>
struct Operation {
  std::string_view name;
  std::vector<Family<Problem, Call>> families;
  std::size_t (*hash)(const Problem&);
  std::string (*in_words)(const Problem&);
  std::vector<std::string> (*notes)(const Problem&) = nullptr;
  /// It prepares data for other operations, so `Only` and WARPFIT_DISABLE leave it its built-in and host families.
  bool auxiliary = false;
  std::string (*work)(const Problem&) = nullptr;  ///< Gives `Request::work`, the key of tuning results.
  std::unique_ptr<Sample> (*sample)(const Problem&, SampleSize, int ordinal, Stream) = nullptr;
  bool portable_is_timed = false;  ///< See `Request`.
};

/// Plans one operation, and remembers the plans for this machine's devices. Thread-safe.
template <class Problem, class Call>
class Planner {
 public:
  explicit Planner(Operation<Problem, Call> operation) : operation_(std::move(operation)) {}

  [[nodiscard]] Request request(const Problem& problem, const Device& device, const Toolchain& toolchain) const {
    Request request{.op = std::string(operation_.name),
                    .problem = operation_.in_words(problem),
                    .notes = operation_.notes ? operation_.notes(problem) : std::vector<std::string>{},
                    .device = device,
                    .toolchain = toolchain,
                    .switches = Switches::current(),
                    .portable_is_timed = operation_.portable_is_timed};
    if (operation_.work) request.work = operation_.work(problem);
    if (operation_.sample) request.sample = std::bind_front(operation_.sample, problem);
    for (const auto& family : operation_.families) request.contenders.push_back(bind(family, problem));
    apply_tuning_results(request);
    return request;
  }

  /// `device` is from `hardware::device_for`. When warm: one look-up, and the launch.
  void run(const Problem& problem, const Device& device, const Call& call, Stream stream) {
    const Key key{problem, &device, allowed_families(), operation_.hash(problem)};
    if (is_tuning()) tune_once(key, call.device, stream);
    plan_for(key)->run(call, {}, stream);
  }

  [[nodiscard]] std::size_t plan_count() {
    const std::scoped_lock lock(mutex_);
    return plans_.size();
  }

 private:
  struct Key {
    Problem problem;
    const Device* device;
    FamilySet allowed;
    std::size_t hash;
    bool operator==(const Key&) const = default;
  };

  struct Hash {
    std::size_t operator()(const Key& key) const { return key.hash; }
  };

  [[nodiscard]] Contender bind(const Family<Problem, Call>& family, const Problem& problem) const {
    const auto offer = [ask = family.offer, problem](const Device& device) -> decltype(Contender::offer)::result_type {
      const Offer<Call> answer = ask(problem, device);
      if (const auto* refusal = std::get_if<hardware::Refusal>(&answer)) return *refusal;
      const auto& candidates = std::get<Candidates<Call>>(answer);
      return Configurations(candidates.begin(), candidates.end());
    };
    const bool general = family.origin == Origin::built_in || family.origin == Origin::host;
    return {family.name, family.origin, family.needs, offer, operation_.auxiliary && general};
  }

  void tune_once(const Key& key, int ordinal, Stream stream) {
    if (key.device->is_cpu() || !operation_.sample || !operation_.work) return;
    if (const std::scoped_lock lock(mutex_); tuned_.contains(key)) return;
    if (!may_wait(ordinal, stream)) return;
    const Request asked = request(key.problem, *key.device, Toolchain::installed());
    const bool is_new = asked.measured.empty();
    if (is_new) tune_before_call(asked, ordinal, stream);

    const std::scoped_lock lock(mutex_);
    if (tuned_.size() == kMostPlans) tuned_.clear();
    tuned_.insert(key);
    ++tunings_;
    // Results serve every GPU of the model, whatever `Only` allows. Another process may have just stored them.
    std::erase_if(plans_, [&](const auto& cached) {
      const Device& device = *cached.first.device;
      const std::optional<Choice>& chosen = cached.second->decision().chosen;
      return cached.first.problem == key.problem && device.name == key.device->name && device.sms == key.device->sms &&
             (is_new || !chosen || !chosen->measured_us);
    });
  }

  std::shared_ptr<const Plan> plan_for(const Key& key) {
    std::unique_lock lock(mutex_);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    const std::uint64_t tunings = tunings_;
    lock.unlock();
    // Asking for the toolchain loads the compiler, which host calls must not wait for.
    const Toolchain toolchain = key.device->is_cpu() ? Toolchain{} : Toolchain::installed();
    auto plan = Plan::best(request(key.problem, *key.device, toolchain));
    lock.lock();
    if (tunings != tunings_) return plan;  // It may have missed the results.
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_.emplace(key, std::move(plan)).first->second;
  }

  Operation<Problem, Call> operation_;
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<const Plan>, Hash> plans_;
  std::unordered_set<Key, Hash> tuned_;  ///< Or tried, so that a failure does not slow every call.
  std::uint64_t tunings_ = 0;
};

}  // namespace warpfit::planning
