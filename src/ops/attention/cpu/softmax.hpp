#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "ops/attention/call.hpp"
#include "ops/attention/cpu/tile.hpp"

namespace warpfit::ops::cpu {

inline constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// The softmax of one query, over scores that come a tile at a time.
class OnlineSoftmax {
 public:
  OnlineSoftmax(const AttentionCall& call, std::int64_t head)
      : sink_(call.sinks ? real_at(*call.sinks, 0, head) : kMinusInfinity) {}

  /// Turns the scores into weights. Returns what sums over the earlier weights must be multiplied by.
  double absorb(std::span<double> scores) {
    const double before = std::max(largest_, sink_);
    for (const double score : scores) largest_ = std::max(largest_, score);
    const double correction = std::exp(before - shift());
    exponentiate(scores, shift());
    sum_ = sum_ * correction + std::accumulate(scores.begin(), scores.end(), 0.0);
    return correction;
  }

  [[nodiscard]] double largest_score() const { return largest_; }
  /// A weight is exp(score - shift).
  [[nodiscard]] double shift() const {
    const double most = std::max(largest_, sink_);
    return most == kMinusInfinity ? 0 : most;
  }
  [[nodiscard]] double sink_weight() const { return std::exp(sink_ - shift()); }
  /// Turns a weight into a probability.
  [[nodiscard]] double normalizer() const { return total() == 0 ? 0 : 1 / total(); }
  [[nodiscard]] double lse() const { return shift() + std::log(total()); }

 private:
  [[nodiscard]] double total() const { return sum_ + sink_weight(); }

  double sink_;
  double largest_ = kMinusInfinity;
  double sum_ = 0;
};

}  // namespace warpfit::ops::cpu
