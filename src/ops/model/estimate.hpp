#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/explanation.hpp"
#include "ops/model/parts.hpp"
#include "ops/model/steps.hpp"

namespace warpfit::ops::model {

struct PlannedStep {
  std::optional<Decision> decision;  ///< Empty for a step that is not planned.
  std::string work;
  double total_us = 0;  ///< Of all its calls.
};

struct Fix {
  std::string problem;
  std::string remedy;
};

/// A use of a model on one GPU.
struct Estimate {
  Device device;
  std::vector<PlannedStep> steps;
  std::optional<double> total_us;  ///< The GPU's time, without the host's. Empty if some step has no kernel.
  bool weights_fit = false;
  bool fits = false;             ///< With the cache, or with what training adds.
  bool flash_attention = false;  ///< Whether all attention is fused, and on tensor cores.
  std::string attention;         ///< In words.
  std::vector<Fix> fixes;
};

struct ModelExplanation {
  Model model;
  Use use;
  Toolchain toolchain;
  Weights weights;
  double state_bytes = 0;  ///< The cache, or in training the gradients and AdamW's two moments.
  std::vector<Step> steps;
  std::vector<Estimate> estimates;  ///< One for each GPU, in the order asked.

  /// Such as "llama, 1 x 512 tokens, bf16, forward".
  [[nodiscard]] std::string problem() const;
  /// Whether every GPU holds the weights, and has every kernel.
  [[nodiscard]] bool runs_everywhere() const;
  [[nodiscard]] std::string json() const;
};

[[nodiscard]] ModelExplanation explain(const Model& model, const Asked& asked, const Machines& machines);

}  // namespace warpfit::ops::model
