#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "warpfit/attention.hpp"

namespace warpfit {

/// A decision about one direction of attention that can be run. Copies share their kernels, which are compiled by
/// `prepare` or the first `run`.
class WARPFIT_API AttentionPlan {
 public:
  struct State;
  explicit AttentionPlan(std::shared_ptr<const State> state);

  [[nodiscard]] const Decision& decision() const;
  [[nodiscard]] std::string explanation() const { return decision().explanation(); }
  [[nodiscard]] std::size_t workspace_bytes() const;
  /// Whether `run` can take these arguments, whose batch and lengths may differ, within `workspace_bytes()`.
  [[nodiscard]] bool accepts(const AttentionArgs& args) const;
  [[nodiscard]] bool accepts(const AttentionGradArgs& args) const;
  /// Compiles the kernels, or finds them in the cache. Needs no GPU.
  void prepare() const;
  /// If its kernels fail to load, a plan from `plan` gives way to the next family; one from `all_plans` throws.
  void run(const AttentionArgs& args, void* workspace, Stream stream = nullptr) const;
  void run(const AttentionGradArgs& args, void* workspace, Stream stream = nullptr) const;

 private:
  std::shared_ptr<const State> state_;
};

/// What `attention` or `attention_backward` would do on `device`, which need not be present. Reads no tensor's memory.
[[nodiscard]] WARPFIT_API AttentionPlan plan(const AttentionArgs& args, const Device& device = Device::current(),
                                             const Toolchain& toolchain = Toolchain::installed());
[[nodiscard]] WARPFIT_API AttentionPlan plan(const AttentionGradArgs& args, const Device& device = Device::current(),
                                             const Toolchain& toolchain = Toolchain::installed());

/// Every configuration of every family that can run the call, in the planner's order of preference.
[[nodiscard]] WARPFIT_API std::vector<AttentionPlan> all_plans(const AttentionArgs& args,
                                                               const Device& device = Device::current(),
                                                               const Toolchain& toolchain = Toolchain::installed());
[[nodiscard]] WARPFIT_API std::vector<AttentionPlan> all_plans(const AttentionGradArgs& args,
                                                               const Device& device = Device::current(),
                                                               const Toolchain& toolchain = Toolchain::installed());

}  // namespace warpfit
