#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/model/parts.hpp"
#include "ops/model/steps.hpp"
#include "warpfit/attention.hpp"

namespace warpfit::ops::model {

struct Epilogue {
  Activation activation = Activation::none;
  bool gated = false;
  bool residual = false;
  std::int64_t rotated_columns = 0;  ///< By angles in fp32.
};

/// How attention learns which keys are padding.
enum class Keys : std::uint8_t { all, packed, lengths, boolean_mask, additive_mask };

struct AttentionUse {
  std::int64_t batch = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::optional<std::int64_t> window;
  Keys kept = Keys::all;
  std::int64_t planned_batch = 0;  ///< Of packed sequences, with empty ones.
  std::int64_t longest = 0;        ///< What the planner is told of their length.
};

/// For a problem that is the same on every GPU, and whose kernels serve every row count.
template <class Problem>
[[nodiscard]] Job job_asking(planning::Request (*request)(const Problem&, const Device&, const Toolchain&),
                             const Problem& problem) {
  return [=](const Device& device, const Toolchain& toolchain, Sizes /*sizes*/) {
    return std::vector{request(problem, device, toolchain)};
  };
}

/// Lists calls, each with those of its backward pass if it `trains`.
class Recorder {
 public:
  Recorder(const Model& model, DType dtype, bool trains) : model_(model), dtype_(dtype), trains_(trains) {}

  void linear(const Projection& projection, std::int64_t rows, const Epilogue& epilogue = {});
  void experts(const Mlp& experts, std::int64_t tokens);
  void attention(const AttentionUse& use);
  void norm(const std::string& name, bool centered, std::int64_t rows, std::int64_t columns);
  void rotary(std::int64_t tokens);

  /// What is left to torch, or is not planned: kernels that read and write so many values in all, and a product.
  void unplanned(const std::string& name, double values, int launches = 1);
  void torch_linear(const Projection& projection, std::int64_t rows);

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

 private:
  void add(Step step);
  void product(const std::string& name, const LinearArgs& args);
  void linear_gradients(const Projection& projection, std::int64_t rows);
  void trained_experts(const Projection& projection, std::int64_t pairs);
  [[nodiscard]] Tensor floats(std::initializer_list<std::int64_t> sizes) const {
    return Tensor::contiguous(nullptr, dtype_, sizes);
  }

  const Model& model_;
  DType dtype_;
  bool trains_;
  std::vector<Step> steps_;
};

}  // namespace warpfit::ops::model
