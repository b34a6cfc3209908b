#include "plan/tuning_shortlist.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <tuple>

namespace warpfit::planning {
namespace {

/// An estimate this many times the best is taken to be a loss.
constexpr double kHopeless = 4;
/// Even a hopeless family is timed, for the sake of only(), if a call takes no longer than this.
constexpr double kQuickCallUs = 50e3;
/// Of one call of each candidate. Checking and timing takes a few times that.
constexpr double kMostRoundUs = 250e3;
constexpr int kFewOfAFamily = 3;
constexpr int kFewOfAKind = 2;

class Picker {
 public:
  explicit Picker(const std::vector<std::shared_ptr<const Plan>>& plans) : plans_(plans) {}

  [[nodiscard]] const Choice& choice(std::size_t index) const { return *plans_[index]->decision().chosen; }
  [[nodiscard]] const std::set<std::size_t>& picked() const { return picked_; }
  [[nodiscard]] int picked_of_family(std::size_t index) { return by_family_[choice(index).family]; }
  [[nodiscard]] int images_of_kind(std::size_t index) { return by_kind_[kind_of(index)]; }

  void pick(std::size_t index) {
    if (!picked_.insert(index).second) return;
    ++by_family_[choice(index).family];
    round_us_ += choice(index).estimated_us;
    if (std::string code = code_of(index); !code.empty() && images_.insert(std::move(code)).second)
      ++by_kind_[kind_of(index)];
  }

  void pick_if_room(std::size_t index) {
    if (picked_.size() >= kMostCandidatesTuned || round_us_ + choice(index).estimated_us > kMostRoundUs) return;
    const std::string code = code_of(index);
    if (code.empty() || images_.size() < kMostImagesTuned || images_.contains(code)) pick(index);
  }

 private:
  /// Configurations that take the same resources are mostly variants of one tile, and about as quick as each other.
  using Kind = std::tuple<std::string, int, int>;
  [[nodiscard]] Kind kind_of(std::size_t index) const {
    return {choice(index).family, choice(index).threads, choice(index).shared_bytes};
  }

  /// Configurations that differ only in launch values have the same.
  [[nodiscard]] std::string code_of(std::size_t index) const {
    std::string code;
    for (const jit::Source& source : plans_[index]->configuration().sources()) code += source.text;
    return code;
  }

  const std::vector<std::shared_ptr<const Plan>>& plans_;
  std::set<std::size_t> picked_;
  std::set<std::string> images_;
  std::map<std::string, int> by_family_;
  std::map<Kind, int> by_kind_;
  double round_us_ = 0;
};

}  // namespace

std::vector<std::shared_ptr<const Plan>> shortlist(std::vector<std::shared_ptr<const Plan>> plans) {
  if (plans.empty()) return {};
  Picker picker(plans);
  const auto estimate = [&](std::size_t index) { return picker.choice(index).estimated_us; };
  const auto is_ours = [&](std::size_t index) { return picker.choice(index).evidence != Evidence::vendor; };
  std::vector<std::size_t> order(plans.size());
  std::iota(order.begin(), order.end(), 0);
  const auto ours = std::ranges::find_if(order, is_ours);
  // A vendor's estimate says too little to judge ours by.
  const std::size_t yardstick = ours != order.end() ? *ours : 0;
  const double hopeless_us = kHopeless * estimate(yardstick);
  picker.pick(0);
  picker.pick(yardstick);

  std::ranges::stable_sort(order, {}, estimate);
  for (const std::size_t i : order) {
    const bool is_worth_it = !is_ours(i) || estimate(i) <= std::max(hopeless_us, kQuickCallUs);
    if (is_worth_it && picker.picked_of_family(i) == 0) picker.pick(i);
  }
  std::erase_if(order, [&](std::size_t i) { return estimate(i) > hopeless_us; });
  for (const std::size_t i : order) {
    if (picker.picked_of_family(i) < kFewOfAFamily) picker.pick_if_room(i);
  }
  for (const std::size_t i : order) {
    if (picker.images_of_kind(i) < kFewOfAKind) picker.pick_if_room(i);
  }
  for (const std::size_t i : order) picker.pick_if_room(i);

  std::vector<std::shared_ptr<const Plan>> listed;
  for (const std::size_t i : picker.picked()) listed.push_back(std::move(plans[i]));
  return listed;
}

}  // namespace warpfit::planning
