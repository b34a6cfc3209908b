#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "ops/sample/placement.hpp"

namespace warpfit::ops {

/// The same numbers on every machine.
class Random {
 public:
  [[nodiscard]] float between(float low, float high) {
    return low + (high - low) * 0x1p-24F * static_cast<float>(bits_() >> 40);
  }
  [[nodiscard]] std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(bits_() % end); }

 private:
  std::mt19937_64 bits_;
};

using Draw = std::function<float()>;

/// A prime, so that no tile or line starts where its neighbours do.
inline constexpr std::int64_t kPatternPeriod = 8191;

/// A matrix whose memory repeats a short random pattern. So it is quick to make at any size, and the host knows every
/// value without a copy.
class SampleInput {
 public:
  SampleInput(SampleMemory& memory, const Placed& placed, const Draw& draw, int copies = 1);

  [[nodiscard]] Matrix matrix(int copy = 0) const;
  /// These read the first copy.
  [[nodiscard]] double at(std::int64_t row, std::int64_t column, std::int64_t group = 0) const;
  void read(std::int64_t row, std::int64_t column, std::span<double> values, std::int64_t group = 0) const;
  /// No magnitude is larger.
  [[nodiscard]] double bound() const;

 private:
  Placed placed_;
  std::vector<double> pattern_;
};

/// A plain or quantised input.
class SampleOperand {
 public:
  /// Its values are spread evenly up to about `largest`. A plain one takes them from `draw`, if that is given.
  SampleOperand(SampleMemory& memory, Random& random, const OperandLayout& layout, std::int64_t rows,
                std::int64_t columns, float largest, int copies = 1, const Draw& draw = {}, std::int64_t groups = 1);

  [[nodiscard]] ScaledMatrix matrix(int copy = 0) const;
  /// The values, times their scales.
  void read(std::int64_t row, std::int64_t column, std::span<double> values, std::int64_t group = 0) const;

 private:
  Scaling scaling_;
  SampleInput values_;
  std::optional<SampleInput> scales_;
  std::optional<SampleInput> global_scale_;
};

}  // namespace warpfit::ops
