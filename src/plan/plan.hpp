#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hardware/once.hpp"
#include "plan/family.hpp"
#include "plan/ranking.hpp"
#include "plan/record.hpp"
#include "warpfit/error.hpp"

namespace warpfit::planning {

/// Memory that the caller brought.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// A decision, with its kernels once they are loaded and the plan that takes over if they fail. Thread-safe.
class Plan {
 public:
  /// The planner's choice, which gives way to a bundled image or the next family if it fails.
  [[nodiscard]] static std::shared_ptr<const Plan> best(Request request);
  /// One for each option, best first. These never give way, so that a time or a test is that option's own.
  [[nodiscard]] static std::vector<std::shared_ptr<const Plan>> all(Request request);

  Plan(std::shared_ptr<const Request> request, const Ranking& ranking, const Option* chosen, bool gives_way);

  [[nodiscard]] const Decision& decision() const { return decision_; }
  /// Compiles the kernels or finds them in the cache, with no GPU.
  void prepare() const;
  /// What a `Sample` runs. Throws `Error` if no family can run the problem.
  [[nodiscard]] const Configuration& configuration() const;
  /// That configuration's kernels, loaded and checked on first use. Throws `Error` if they fail, and never gives way.
  [[nodiscard]] std::span<const jit::Kernel> kernels(int ordinal) const;

  /// `Call` is that of the families in the request, here and below.
  template <class Call>
  [[nodiscard]] std::size_t workspace_bytes(const Call& call) const {
    return option_.configuration ? candidate<Call>().workspace_bytes(call) : 0;
  }

  /// Takes memory from the allocator if `workspace` is too small.
  template <class Call>
  void run(const Call& call, Workspace workspace, Stream stream) const {
    const Erased erased{
        &call, [](const Plan& plan, const void* it) { return plan.workspace_bytes(*static_cast<const Call*>(it)); },
        [](const Plan& plan, const void* it, std::span<const jit::Kernel> kernels, void* memory, Stream on) {
          plan.candidate<Call>().launch(*static_cast<const Call*>(it), kernels, memory, on);
        }};
    const Plan* plan = this;
    while (plan) plan = plan->attempt(erased, call.device, workspace, stream);
  }

 private:
  /// A call of any operation. Unlike `std::function`, it never allocates.
  struct Erased {
    const void* call;
    std::size_t (*workspace_bytes)(const Plan&, const void*);
    void (*launch)(const Plan&, const void*, std::span<const jit::Kernel>, void*, Stream);
  };

  struct Loaded {
    std::vector<jit::Kernel> kernels;
    std::shared_ptr<Record> record;
  };

  template <class Call>
  [[nodiscard]] const Candidate<Call>& candidate() const {
    return static_cast<const Candidate<Call>&>(*option_.configuration);
  }

  /// Null if the call ran; otherwise the plan to try next.
  [[nodiscard]] const Plan* attempt(const Erased& erased, int ordinal, Workspace workspace, Stream stream) const;
  void require_runnable() const;
  [[nodiscard]] Loaded load(int ordinal) const;
  [[nodiscard]] const Plan* give_way(const Error& error, bool is_the_images) const;

  std::shared_ptr<const Request> request_;
  Decision decision_;
  Option option_;  ///< With no configuration if no family can run the problem.
  std::optional<Setback> setback_;
  bool gives_way_;

  mutable hardware::OncePerKey<int, Loaded> loaded_;
  mutable std::mutex successor_mutex_;
  mutable std::shared_ptr<const Plan> successor_;
  mutable std::atomic<bool> has_successor_ = false;
};

}  // namespace warpfit::planning
