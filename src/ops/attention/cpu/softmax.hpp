#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "ops/attention/call.hpp"
#include "ops/attention/cpu/tile.hpp"

namespace warpfit::ops::cpu {

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

/// The softmax of one query, over scores that come a tile at a time.
class OnlineSoftmax {
 public:
  OnlineSoftmax(const AttentionCall& call, std::int64_t head)
      : sink_(call.sinks ? float_at(*call.sinks, 0, head) : kMinusInfinity) {}

  /// Turns the scores into weights. Returns what sums over the earlier weights must be multiplied by.
  float absorb(std::span<float> scores) {
    const float before = std::max(largest_, sink_);
    for (const float score : scores) largest_ = std::max(largest_, score);
    const float correction = std::exp(before - shift());
    exponentiate(scores, shift());
    sum_ = sum_ * correction + std::accumulate(scores.begin(), scores.end(), 0.0);
    return correction;
  }

  [[nodiscard]] float largest_score() const { return largest_; }
  /// A weight is exp(score - shift).
  [[nodiscard]] float shift() const {
    const float most = std::max(largest_, sink_);
    return most == kMinusInfinity ? 0 : most;
  }
  [[nodiscard]] double sink_weight() const { return std::exp(static_cast<double>(sink_) - shift()); }
  /// Turns a weight into a probability.
  [[nodiscard]] double normalizer() const { return total() == 0 ? 0 : 1 / total(); }
  [[nodiscard]] float lse() const { return static_cast<float>(shift() + std::log(total())); }

 private:
  [[nodiscard]] double total() const { return sum_ + sink_weight(); }

  float sink_;
  float largest_ = kMinusInfinity;
  double sum_ = 0;
};

}  // namespace warpfit::ops::cpu
