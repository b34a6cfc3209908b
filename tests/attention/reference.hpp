#pragma once

#include <cstdint>
#include <functional>
#include <limits>

#include "support/reference.hpp"

// Attention in float64, written from its definition. It shares no code with the library.
namespace warpfit::testing {

inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

struct AttentionSizes {
  std::int64_t batch = 2;
  std::int64_t heads = 4;
  std::int64_t kv_heads = 2;
  std::int64_t queries = 9;
  std::int64_t keys = 13;
  std::int64_t width = 16;
  std::int64_t value_width = 16;
};

struct Pair {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t query;
  std::int64_t key;
};

struct AttentionInputs {
  AttentionSizes sizes;
  Values q;
  Values k;
  Values v;
  Values sinks;  ///< May be empty.
  Values grad_out;
  Values grad_lse;
  /// From q . k to the final score, which is `kHidden` for a masked pair. It is differentiated numerically.
  std::function<double(double, const Pair&)> score;
  /// Dropout's.
  std::function<double(const Pair&)> factor;
};

struct AttentionAnswers {
  Values out;
  Values lse;
  Values grad_q;
  Values grad_k;
  Values grad_v;
  Values grad_sinks;
  Values grad_scores;  ///< `[batch, heads, queries, keys]`
};

[[nodiscard]] AttentionAnswers answers_to(const AttentionInputs& inputs);

}  // namespace warpfit::testing
