#include "plan/planner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hardware/venue.hpp"
#include "ops/rotary/problem.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

std::size_t hash(const RotaryProblem& problem) {
  return planning::hash_words({problem.tokens, problem.heads, problem.head_size});
}

void list_fields(WorkFields& fields, RotaryProblem& problem) {
  fields.rows("tokens", problem.tokens);
  fields.size("heads", problem.heads, 1);
  fields.size("head_size", problem.head_size, 1, kLargestSize / problem.heads);
  fields.size("pairs", problem.pairs, 0, problem.head_size / 2);
  fields.layout("values", problem.values);
  fields.layout("angles", problem.angles);
  fields.flag("interleaved", problem.interleaved);
  fields.flag("indexed", problem.indexed);
}

std::string work_of(const RotaryProblem& problem) { return WorkFields::written(kRotary, problem, list_fields); }

planning::Planner<RotaryProblem, RotaryCall>& planner() {
  // Never destroyed: other threads may still call at exit.
  static auto* const planner = new planning::Planner<RotaryProblem, RotaryCall>({.name = kRotary,
                                                                                 .families = rotary_families(),
                                                                                 .hash = hash,
                                                                                 .in_words = in_words,
                                                                                 .auxiliary = true,
                                                                                 .work = work_of,
                                                                                 .sample = rotary_sample});
  return *planner;
}

/// Null tensors are skipped.
Layout layout_of_all(std::initializer_list<const Tensor*> tensors) {
  const DType dtype = (*tensors.begin())->dtype;
  const auto has_vectors = [&](const Tensor* tensor) {
    if (!tensor || is_empty(*tensor)) return true;
    auto offsets = reinterpret_cast<std::uintptr_t>(tensor->data);
    for (int axis = 0; axis < tensor->rank - 1; ++axis) {
      if (tensor->shape[axis] > 1) offsets |= tensor->strides[axis] * size_of(dtype);
    }
    return offsets % kernels::kVectorBytes == 0 && tensor->strides[tensor->rank - 1] == 1;
  };
  if (std::ranges::all_of(tensors, has_vectors)) return {dtype, Order::row_major, kernels::kVectorBytes};
  return {dtype, Order::strided, static_cast<std::uint8_t>(size_of(dtype))};
}

}  // namespace

RotaryProblem problem_of(const RotaryArgs& args, const RotaryCall& call) {
  return {.tokens = row_bucket(call.tokens),
          .heads = std::int64_t{call.params.parts[0].heads} + call.params.parts[1].heads,
          .head_size = columns_of(args.x),
          .pairs = call.params.pairs,
          .values = layout_of_all({&args.x, &args.out, args.k ? &*args.k : nullptr, args.k ? &*args.k_out : nullptr}),
          .angles = layout_of_all({&args.cos, &args.sin}),
          .interleaved = args.interleaved,
          .indexed = args.positions.has_value()};
}

std::string in_words(const RotaryProblem& problem) {
  return fmt::format("tokens<={} heads={} head_dim={} rotated={}, {}, angles {}{}{}", problem.tokens, problem.heads,
                     problem.head_size, 2 * problem.pairs, in_words(problem.values), in_words(problem.angles),
                     problem.indexed ? " by position" : "", problem.interleaved ? ", interleaved" : "");
}

void run_rotary(const RotaryArgs& args, Stream stream) {
  const RotaryCall call = call_of(args);
  const RotaryProblem problem = problem_of(args, call);
  if (call.tokens == 0 || problem.heads == 0 || call.params.columns == 0) return;
  planner().run(problem, hardware::device_for(call.device, stream), call, stream);
}

planning::Request rotary_request(const RotaryProblem& problem, const Device& device, const Toolchain& toolchain) {
  return planner().request(problem, device, toolchain);
}

Job read_rotary_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  RotaryProblem problem;
  list_fields(fields, problem);
  return [=](const Device& device, const Toolchain& toolchain, Sizes /*sizes*/) {
    return std::vector{rotary_request(problem, device, toolchain)};
  };
}

}  // namespace warpfit::ops
