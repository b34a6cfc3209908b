#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "ops/sample/memory.hpp"
#include "plan/sample.hpp"

namespace warpfit::ops {

/// Runs candidates on an operation's made-up `Tensors`. Those are built from a `SampleMemory` and `arguments`, and have
/// `turns()`, `call(turn)`, `clear_outputs()` and `fault()`, which judges `checked_call()` if they have that, and
/// `call(0)` otherwise.
template <class Call, class Tensors>
class CallSample final : public planning::Sample {
 public:
  template <class... Arguments>
  CallSample(int ordinal, Stream stream, const Arguments&... arguments)
      : memory_(ordinal, stream), tensors_(memory_, arguments...) {}

  [[nodiscard]] std::optional<std::string> fault_of(const planning::Configuration& configuration,
                                                    std::span<const jit::Kernel> kernels) override {
    const std::size_t bytes = candidate(configuration).workspace_bytes(tensors_.call(0));
    // A smaller one stays allocated, since a graph may hold its address.
    if (bytes > workspace_.size()) workspace_ = memory_.allocate(bytes);
    memory_.fill_with_nan(workspace_.first(bytes));
    tensors_.clear_outputs();
    candidate(configuration).launch(checked_call(), kernels, workspace_.data(), memory_.stream());
    memory_.wait();
    return tensors_.fault();
  }

  [[nodiscard]] int turns() const override { return tensors_.turns(); }

  void launch(const planning::Configuration& configuration, std::span<const jit::Kernel> kernels, int turn) override {
    candidate(configuration).launch(tensors_.call(turn), kernels, workspace_.data(), memory_.stream());
  }

 private:
  static const planning::Candidate<Call>& candidate(const planning::Configuration& configuration) {
    return static_cast<const planning::Candidate<Call>&>(configuration);
  }

  [[nodiscard]] Call checked_call() const {
    if constexpr (requires { tensors_.checked_call(); }) {
      return tensors_.checked_call();
    } else {
      return tensors_.call(0);
    }
  }

  SampleMemory memory_;
  Tensors tensors_;
  std::span<std::byte> workspace_;
};

}  // namespace warpfit::ops
