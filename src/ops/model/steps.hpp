#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/model/model.hpp"
#include "ops/work.hpp"
#include "plan/cost.hpp"

// The calls that `accelerate` has a model make. tests/python/test_explain_model.py holds the two to each other.
namespace warpfit::ops::model {

enum class Pass : std::uint8_t {
  forward,  ///< One call of the model, with logits for every token.
  prefill,  ///< The first call of `generate`, with logits for the last token.
  decode,   ///< A later one: a token for each sequence, which then has `seq`.
  train,    ///< Forward and backward, with no optimiser.
};

[[nodiscard]] std::string_view name_of(Pass pass);

/// What the user says of the use. Whatever is left out follows from the model.
struct Asked {
  std::optional<std::int64_t> batch;
  std::optional<std::int64_t> seq;
  std::optional<std::string> dtype;
  std::optional<std::string> pass;
};

struct Use {
  std::int64_t batch = 1;
  std::int64_t seq = 1;
  DType dtype = DType::bf16;
  Pass pass = Pass::forward;
};

/// Throws `Error` for one that the model cannot have.
[[nodiscard]] Use use_of(const Model& model, const Asked& asked);

/// A call, and the others that are the same.
struct Step {
  std::string name;
  std::string problem;  ///< In words, with its exact sizes.
  Job job;              ///< It gives one request. Null for what is not planned, which is mostly torch's.
  planning::Work unplanned{};
  double share = 1;  ///< Of the work that the plan is estimated for, whose sizes are rounded up.
  std::int64_t calls = 1;
};

/// For sequences that all have `seq` tokens.
[[nodiscard]] std::vector<Step> steps_of(const Model& model, const Use& use);
/// Those, and the attention of a batch that is padded on either side.
[[nodiscard]] std::vector<Job> jobs_of(const Model& model, const Use& use);

/// Of the keys and values that the pass leaves, or reads.
[[nodiscard]] double cache_bytes(const Model& model, const Use& use);

}  // namespace warpfit::ops::model
