#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <regex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "jit/image.hpp"
#include "kernels/in_parallel.hpp"
#include "plan/family.hpp"

// Compiles a family's kernels for their target, which needs no GPU, and reads what ptxas says of them.
namespace warpfit::testing {

inline const Device& hopper() {
  static const Device device = Device::named("h100");
  return device;
}

template <class Family>
hardware::Target target_of(const Family& family, const Device& device) {
  // Volta's kernels are assembled for Turing, which every compiler knows.
  const Device gpu = device.features.has(Feature::load_matrix) ? device : Device::named("t4");
  return std::get<hardware::Target>(hardware::choose_target(gpu, {Toolchain::installed().nvrtc}, family.needs));
}

/// What is wrong with the kernel, or nothing.
inline std::string faults_in(const jit::Source& source, const hardware::Target& target, int most_stack_bytes = 0) {
  const std::string log = jit::compile(source, target).log;
  // C75xx are ptxas's notes on a serialised wgmma or an ignored setmaxnreg.
  static const std::regex fault(R"(C75\d\d|warning)");
  // Spilled registers lie in the frame.
  static const std::regex frame(R"((\d+) bytes stack frame)");
  const std::sregex_iterator frames(log.begin(), log.end(), frame);
  const auto is_large = [&](const std::smatch& it) { return std::stoi(it[1]) > most_stack_bytes; };
  const bool is_clean = frames != std::sregex_iterator() && std::none_of(frames, {}, is_large);
  return is_clean && !std::regex_search(log, fault) ? "" : log;
}

/// Kernels by their text, with the name of a configuration that uses each.
template <class Problem, class Call>
class KernelSet {
 public:
  KernelSet(const planning::Family<Problem, Call>& family, Device device)
      : family_(family), device_(std::move(device)), target_(target_of(family_, device_)) {}

  /// Adds the configurations whose name matches `pattern`.
  void add(const Problem& problem, const std::string& pattern) {
    const std::regex wanted(pattern);
    const auto offer = family_.offer(problem, device_);
    for (const auto& candidate : std::get<planning::Candidates<Call>>(offer)) {
      if (std::regex_search(candidate->summary().config, wanted)) add(problem, *candidate);
    }
  }

  /// Adds the `count` best estimates, and says whether the family takes the problem.
  bool add_best(const Problem& problem, std::size_t count = 1) {
    auto offer = family_.offer(problem, device_);
    auto* candidates = std::get_if<planning::Candidates<Call>>(&offer);
    if (candidates == nullptr) return false;
    std::ranges::stable_sort(*candidates, {}, [](const auto& it) { return it->summary().estimated_us; });
    candidates->resize(std::min(count, candidates->size()));
    for (const auto& candidate : *candidates) add(problem, *candidate);
    return true;
  }

  [[nodiscard]] std::size_t size() const { return kernels_.size(); }

  void expect_clean(int most_stack_bytes = 0) const {
    ASSERT_FALSE(kernels_.empty());
    in_parallel(kernels_, [&](const auto& kernel) {
      EXPECT_EQ(faults_in(kernel.second, target_, most_stack_bytes), "") << device_.name << ", " << kernel.first;
    });
  }

 private:
  void add(const Problem& problem, const planning::Configuration& candidate) {
    for (const jit::Source& source : candidate.sources()) {
      if (!texts_.insert(source.text).second) continue;
      kernels_.emplace_back(in_words(problem) + ": " + candidate.summary().config, source);
    }
  }

  planning::Family<Problem, Call> family_;
  Device device_;
  hardware::Target target_;
  std::set<std::string> texts_;
  std::vector<std::pair<std::string, jit::Source>> kernels_;
};

class Images : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!Toolchain::installed().nvrtc) GTEST_SKIP() << "no compiler";
  }
};

}  // namespace warpfit::testing
