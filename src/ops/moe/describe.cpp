#include "ops/moe/describe.hpp"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "ops/linear/describe.hpp"
#include "ops/linear/grouped_arguments.hpp"
#include "ops/linear/work.hpp"
#include "ops/moe/arguments.hpp"
#include "plan/plan.hpp"

namespace warpfit::ops {
namespace {

/// From decoding one sequence to reading a long prompt.
constexpr std::array<std::int64_t, 8> kOtherTokenCounts{1, 4, 16, 64, 256, 1024, 2048, 8192};

}  // namespace

std::string in_words(const MoeShape& shape) {
  std::string words = fmt::format("{} tokens, {} of {} experts, {} x {}, {}", shape.tokens, shape.top_k, shape.experts,
                                  shape.hidden, shape.intermediate, name_of(shape.dtype));
  if (shape.format) words += fmt::format(", {} weights", parts_of(*shape.format).name);
  if (shape.bias) words += ", bias";
  words += fmt::format(", {}", kActivationNames[static_cast<int>(shape.activation)]);
  return shape.interleaved ? words + ", interleaved" : words;
}

MoeArgs args_for(const MoeShape& shape, int device) {
  check_size("tokens", shape.tokens);
  check_size("experts", shape.experts, kMostGroups);
  check_size("top-k", shape.top_k, kMostExpertsPerToken);
  check_size("hidden", shape.hidden);
  check_size("intermediate", shape.intermediate, kLargestSize / 2);
  const auto floats = [&](std::initializer_list<std::int64_t> sizes) {
    return Tensor::contiguous(nullptr, shape.dtype, sizes, device);
  };
  MoeArgs args{.x = floats({shape.tokens, shape.hidden}),
               .expert_ids = Tensor::contiguous(nullptr, DType::int32, {shape.tokens, shape.top_k}, device),
               .expert_weights = floats({shape.tokens, shape.top_k}),
               .gate_up = weight_like(floats({shape.experts, 2 * shape.intermediate, shape.hidden}), shape.format),
               .down = weight_like(floats({shape.experts, shape.hidden, shape.intermediate}), shape.format),
               .out = floats({shape.tokens, shape.hidden}),
               .activation = shape.activation,
               .interleaved = shape.interleaved,
               .quantize_input = shape.quantize_input};
  if (shape.bias) {
    args.gate_up_bias = floats({shape.experts, 2 * shape.intermediate});
    args.down_bias = floats({shape.experts, shape.hidden});
  }
  return args;
}

Explanation explain(const MoeShape& shape, const Machines& machines) {
  const MoeArgs args = args_for(shape);
  const auto step = [&](std::size_t index, const char* name) {
    return explain_on(machines, name, [&](const Device& device, const Toolchain& toolchain) {
      return planning::Plan::best(linear_request(problems_of(args, device).at(index), device, toolchain))->decision();
    });
  };
  const Explanation gate_up = step(0, "gate_up");
  return {"moe", in_words(shape), gate_up.toolchain, gate_up.plans, {gate_up, step(1, "down")}};
}

Job job_for(const MoeShape& shape) { return job_for(args_for(shape)); }

Job job_for(const MoeArgs& args) {
  [[maybe_unused]] const Experts checked = check_moe(args, Purpose::plan);
  return [args](const Device& device, const Toolchain& toolchain, Sizes sizes) {
    std::vector<planning::Request> requests;
    const auto add = [&](std::int64_t tokens) {
      MoeArgs sized = args;
      for (Tensor* tensor : {&sized.x, &sized.expert_ids, &sized.expert_weights, &sized.out}) tensor->shape[0] = tokens;
      for (const LinearProblem& problem : problems_of(sized, device)) {
        requests.push_back(linear_request(problem, device, toolchain));
      }
    };
    add(args.x.shape[0]);
    if (sizes == Sizes::others) {
      for (const std::int64_t tokens : kOtherTokenCounts) add(tokens);
    }
    return requests;
  };
}

}  // namespace warpfit::ops
