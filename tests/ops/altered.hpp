#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "plan/family.hpp"

namespace warpfit::ops {

template <class Problem, class Call>
planning::Candidates<Call> candidates_of(const planning::Family<Problem, Call>& family, const Problem& problem,
                                         const Device& device) {
  if (!family.needs.without(device.features).empty()) return {};
  auto offer = family.offer(problem, device);
  return offer.index() == 0 ? std::get<0>(offer) : planning::Candidates<Call>{};
}

/// The CPU's code, with something done to the call before it, or to the result after.
template <class Call>
class Altered final : public planning::Candidate<Call> {
 public:
  template <class Problem>
  Altered(const planning::Family<Problem, Call>& family, const Problem& problem, std::function<void(Call&)> before,
          std::function<void(const Call&)> after = {})
      : right_(candidates_of(family, problem, Device::at(kHost)).front()),
        before_(std::move(before)),
        after_(std::move(after)) {}

  [[nodiscard]] planning::Summary summary() const override { return {}; }
  void launch(const Call& call, std::span<const jit::Kernel> kernels, void* workspace, Stream stream) const override {
    Call altered = call;
    if (before_) before_(altered);
    right_->launch(altered, kernels, workspace, stream);
    if (after_) after_(call);
  }

 private:
  std::shared_ptr<const planning::Candidate<Call>> right_;
  std::function<void(Call&)> before_;
  std::function<void(const Call&)> after_;
};

}  // namespace warpfit::ops
