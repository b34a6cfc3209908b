#include "attention/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace warpfit::testing {
namespace {

/// A noise is the size of the largest rounding, about four standard deviations.
constexpr double kMargin = 2;
/// A smaller weight is as coarse as this one, as fp16's subnormals are.
constexpr double kLeastWeight = 0x1p-13;
constexpr double kLogarithmError = 0x1p-18;
constexpr double kNudge = 1e-7;

using Row = std::span<const double>;

double square(double value) { return value * value; }

double largest_in(Row values) {
  double largest = 0;
  for (const double value : values) largest = std::abs(value) > largest ? std::abs(value) : largest;
  return largest;
}

double dot(Row a, Row b) {
  std::array<double, 8> sums{};
  std::size_t d = 0;
  for (; d + sums.size() <= a.size(); d += sums.size()) {
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[d + lane] * b[d + lane];
  }
  double sum = 0;
  for (; d < a.size(); ++d) sum += a[d] * b[d];
  for (const double each : sums) sum += each;
  return sum;
}

void add(double* to, double factor, Row from) {
  for (std::size_t d = 0; d < from.size(); ++d) to[d] += factor * from[d];
}

Row row_of(const Values& values, std::int64_t row, std::int64_t width) {
  return Row(values).subspan(row * width, width);
}

/// Rows that are sums of other rows, whose elements are at most `largest`.
class RowSums {
 public:
  RowSums(std::size_t count, std::int64_t width, double largest)
      : sums_(exactly({static_cast<std::int64_t>(count) / width, width}, Values(count))),
        variances_(sums_.rows),
        largest_(largest) {}

  void add(std::int64_t row, Noisy factor, Row term) {
    testing::add(&sums_.values[row * sums_.columns], factor.value, term);
    variances_[row] += square(factor.noise);
  }
  /// For an error that all the terms share.
  void allow(std::int64_t row, double noise, Row sum_of_terms) {
    for (std::int64_t d = 0; d < sums_.columns; ++d) {
      sums_.errors[row * sums_.columns + d] += kMargin * noise * std::abs(sum_of_terms[d]);
    }
  }
  [[nodiscard]] Row operator[](std::int64_t row) const { return row_of(sums_.values, row, sums_.columns); }
  [[nodiscard]] double noise(std::int64_t row) const { return std::sqrt(variances_[row]) * largest_; }

  [[nodiscard]] Bounded bounded() const {
    Bounded result = sums_;
    for (std::int64_t i = 0; i < std::ssize(result.errors); ++i) {
      result.errors[i] += kMargin * noise(i / result.columns) + kLogarithmError * std::abs(result.values[i]);
    }
    return result;
  }

 private:
  Bounded sums_;
  Values variances_;
  double largest_;
};

class Solver {
 public:
  explicit Solver(const AttentionInputs& in)
      : in_(in),
        width_(in.q_shape[3]),
        value_width_(in.v_shape[3]),
        rows_(std::ssize(in.q) / width_),
        largest_key_(largest_in(in.k)),
        out_(rows_ * value_width_, value_width_, largest_in(in.v)),
        grad_q_(in.backward ? in.q.size() : 0, width_, largest_key_),
        grad_k_(in.backward ? in.k.size() : 0, width_, largest_in(in.q)),
        grad_v_(in.backward ? in.v.size() : 0, value_width_, largest_in(in.grad_out)),
        lse_(exactly({rows_}, Values(rows_, kHidden))),
        max_scores_(lse_),
        grad_sinks_(in.q_shape[1]) {}

  void answer(std::int64_t batch, std::int64_t head, std::int64_t query) {
    const SequenceRows& sequence = in_.sequences[batch];
    const std::int64_t row = sequence.first_query + head * in_.q_shape[2] + query;
    const std::int64_t key_shift = head / (in_.q_shape[1] / in_.v_shape[1]) * in_.v_shape[2];
    terms_.clear();
    for (std::int64_t key = 0; key < std::ssize(sequence.keys); ++key) {
      score(row, sequence.keys[key] + key_shift, {batch, head, query, key});
    }
    const double sink = in_.sinks.empty() ? kHidden : in_.sinks[head];
    attend(row, sink);
    if (in_.backward && lse_.values[row] != kHidden) differentiate(row, head, sink);
  }

  [[nodiscard]] AttentionAnswers answers() const {
    return {out_.bounded(),       lse_, max_scores_, grad_q_.bounded(), grad_k_.bounded(), grad_v_.bounded(),
            grad_sinks_.bounded()};
  }

 private:
  /// A pair that is kept.
  struct Term {
    Pair pair;
    std::int64_t key_row;
    double score;
    double by_biased;  ///< The score's slope.
    double by_dot;     ///< The biased score's slope.
    double factor;
    Noisy probability{};
  };

  void score(std::int64_t row, std::int64_t key_row, const Pair& pair) {
    if (in_.modified(in_.biased(0, pair), pair) == kHidden) return;
    const double product = dot(row_of(in_.q, row, width_), row_of(in_.k, key_row, width_));
    const double biased = in_.biased(product, pair);
    const double score = in_.modified(biased, pair);
    terms_.push_back({pair, key_row, score, (in_.modified(biased + kNudge, pair) - score) / kNudge,
                      (in_.biased(product + kNudge, pair) - biased) / kNudge, in_.factor(pair)});
  }

  void attend(std::int64_t row, double sink) {
    double& largest = max_scores_.values[row];
    steepest_ = 0;
    for (const Term& term : terms_) {
      largest = std::max(largest, term.score);
      steepest_ = std::max(steepest_, std::abs(term.by_dot));
    }
    const double shift = std::max(largest, sink);
    if (shift == kHidden) return;
    double total = std::exp(sink - shift);
    for (Term& term : terms_) total += term.probability.value = std::exp(term.score - shift);
    const double lse = lse_.values[row] = shift + std::log(total);

    const Row q = row_of(in_.q, row, width_);
    const double reach = std::abs(lse) + steepest_ * std::sqrt(dot(q, q)) * largest_key_;
    const double score_noise = in_.roundings.score * (reach + (terms_.empty() ? 0 : std::abs(largest)));
    lse_.errors[row] = max_scores_.errors[row] = kMargin * score_noise + kLogarithmError;
    for (Term& term : terms_) {
      auto& [probability, noise] = term.probability;
      probability /= total;
      noise = (probability + kLeastWeight) * (in_.roundings.weight + score_noise);
      out_.add(row, {probability * term.factor, noise * term.factor}, row_of(in_.v, term.key_row, value_width_));
    }
  }

  void differentiate(std::int64_t row, std::int64_t head, double sink) {
    const Row grad_out = row_of(in_.grad_out, row, value_width_);
    const double common = in_.grad_lse[row] - dot(grad_out, out_[row]);
    // Kernels take it from the rounded output.
    const double common_noise =
        std::sqrt(dot(grad_out, grad_out)) * (out_.noise(row) + in_.roundings.weight * largest_in(out_[row])) / 2;
    const double sink_share = std::exp(sink - lse_.values[row]);
    grad_sinks_.add(head, {sink_share * common, sink_share * (common_noise + lse_.errors[row] * std::abs(common))});

    Values mean_key(width_);
    for (const Term& term : terms_) {
      const auto [probability, noise] = term.probability;
      grad_v_.add(term.key_row, {probability * term.factor, noise * term.factor}, grad_out);
      const double pull = term.factor * dot(grad_out, row_of(in_.v, term.key_row, value_width_)) + common;
      const Noisy by_score{probability * pull, noise * (std::abs(pull) + 1) + probability * common_noise};
      const Noisy by_biased{by_score.value * term.by_biased, by_score.noise * std::max(std::abs(term.by_biased), 1.0)};
      in_.on_gradients(term.pair, by_biased, by_score);
      const Noisy by_dot{by_biased.value * term.by_dot, by_biased.noise * steepest_};
      const Row key = row_of(in_.k, term.key_row, width_);
      grad_q_.add(row, by_dot, key);
      grad_k_.add(term.key_row, by_dot, row_of(in_.q, row, width_));
      add(mean_key.data(), probability * term.by_biased * term.by_dot, key);
    }
    grad_q_.allow(row, common_noise, mean_key);
  }

  const AttentionInputs& in_;
  std::int64_t width_;
  std::int64_t value_width_;
  std::int64_t rows_;
  double largest_key_;
  RowSums out_;
  RowSums grad_q_;
  RowSums grad_k_;
  RowSums grad_v_;
  Bounded lse_;
  Bounded max_scores_;
  NoisySums grad_sinks_;
  std::vector<Term> terms_;  ///< Of one query, as is the next.
  double steepest_ = 0;
};

}  // namespace

void NoisySums::add(std::int64_t index, Noisy term, double related) {
  values_[index] += term.value;
  variances_[index] += square(term.noise) * related;
}

Bounded NoisySums::bounded() const {
  Bounded result = exactly({std::ssize(values_)}, values_);
  std::ranges::transform(variances_, result.errors.begin(), [](double each) { return kMargin * std::sqrt(each); });
  return result;
}

AttentionAnswers answers_to(const AttentionInputs& inputs) {
  Solver solver(inputs);
  for (std::int64_t batch = 0; batch < std::ssize(inputs.sequences); ++batch) {
    for (std::int64_t head = 0; head < inputs.q_shape[1]; ++head) {
      for (std::int64_t query = 0; query < inputs.sequences[batch].queries; ++query) solver.answer(batch, head, query);
    }
  }
  return solver.answers();
}

}  // namespace warpfit::testing
