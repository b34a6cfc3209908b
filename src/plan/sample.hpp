#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "plan/family.hpp"

namespace warpfit::planning {

enum class SampleSize : std::uint8_t {
  probe,  ///< Small and ragged, but enough to reach every part of a configuration. Its memory is bounded.
  full,   ///< The problem's own sizes, with enough copies of the weights to overflow L2.
};

/// Made-up tensors with a problem's types and layouts, on which its configurations are checked and timed. It owns its
/// memory and workspace, and uses only the stream that it was made with.
class Sample {
 public:
  Sample() = default;
  Sample(const Sample&) = delete;
  Sample(Sample&&) = delete;
  Sample& operator=(const Sample&) = delete;
  Sample& operator=(Sample&&) = delete;
  virtual ~Sample() = default;

  /// Runs the configuration and waits for it. Says how its result differs from the reference, if it does.
  [[nodiscard]] virtual std::optional<std::string> fault_of(const Configuration& configuration,
                                                            std::span<const jit::Kernel> kernels) = 0;
  /// How many launches it takes to come back to the same weights.
  [[nodiscard]] virtual int turns() const = 0;
  /// Only launches, so it can be captured. `fault_of` has run this configuration before.
  virtual void launch(const Configuration& configuration, std::span<const jit::Kernel> kernels, int turn) = 0;
};

/// The GPU's context is current.
using MakeSample = std::function<std::unique_ptr<Sample>(SampleSize size, int ordinal, Stream stream)>;

}  // namespace warpfit::planning
