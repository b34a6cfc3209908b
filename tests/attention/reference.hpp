#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "support/reference.hpp"

// Attention in float64, written from its definition. It shares no code with the library. With each answer comes how far
// a kernel may stray from it: roundings are taken as independent, and the limit is about eight standard deviations.
namespace warpfit::testing {

inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

struct Pair {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t query;
  std::int64_t key;
};

/// Where a sequence lies among all the rows of q and of k, in head 0.
struct SequenceRows {
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::vector<std::int64_t> keys;
};

/// The relative errors that a kernel is allowed.
struct Roundings {
  double weight;  ///< Of a probability, or of its gradient, on its way into a product.
  double score;
};

/// A value, and the size of the roundings in it.
struct Noisy {
  double value = 0;
  double noise = 0;
};

struct AttentionInputs {
  Sizes q_shape;
  Sizes v_shape;
  std::vector<SequenceRows> sequences;
  Values q;
  Values k;
  Values v;
  Values sinks;  ///< May be empty.
  bool backward;
  Values grad_out;
  Values grad_lse;
  /// From q . k to the score with its additive mask, and from that to the final score. Either may give `kHidden`. Both
  /// are differentiated numerically.
  std::function<double(double, const Pair&)> biased;
  std::function<double(double, const Pair&)> modified;
  /// Dropout's, times V's descale.
  std::function<double(const Pair&)> factor;
  /// Is told the gradients by each pair's biased and final score.
  std::function<void(const Pair&, Noisy, Noisy)> on_gradients;
  Roundings roundings;
};

/// None allows for its own last rounding.
struct AttentionAnswers {
  Bounded out;
  Bounded lse;
  Bounded max_scores;
  Bounded grad_q;
  Bounded grad_k;
  Bounded grad_v;
  Bounded grad_sinks;
};

[[nodiscard]] AttentionAnswers answers_to(const AttentionInputs& inputs);

/// Sums of noisy terms.
class NoisySums {
 public:
  explicit NoisySums(std::int64_t count) : values_(count), variances_(count) {}
  /// Up to `related` terms of one sum share an error.
  void add(std::int64_t index, Noisy term, double related = 1);
  [[nodiscard]] Bounded bounded() const;

 private:
  Values values_;
  Values variances_;
};

}  // namespace warpfit::testing
