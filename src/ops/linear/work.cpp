#include "ops/linear/work.hpp"

#include <algorithm>
#include <array>

#include "ops/linear/grouped_arguments.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

/// Each bucket of few rows, which lie on both sides of the default `quantize_input`, and a batch.
constexpr std::array<std::int64_t, 6> kOtherRowCounts{8, 16, 32, 64, 128, 4096};

void list_fields(WorkFields& fields, LinearProblem& problem) {
  fields.rows("m", problem.m);
  fields.size("n", problem.n, 1);
  fields.size("k", problem.k, 0);
  fields.layout("x", problem.x);
  fields.layout("weight", problem.weight);
  fields.layout("out", problem.out);
  fields.layout("bias", problem.bias);
  fields.layout("residual", problem.residual);
  fields.choice("activation", problem.activation, kActivationNames);
  fields.flag("gated", problem.gated);
  fields.flag("quantize_input", problem.quantize_input);
  if (fields.lists("rotated_columns", problem.rotation.has_value())) {
    RotationProblem& rotation = problem.rotation ? *problem.rotation : problem.rotation.emplace();
    fields.size("rotated_columns", rotation.columns, 2, problem.n);
    fields.size("head_size", rotation.head_size, 2, rotation.columns);
    fields.layout("angles", rotation.angles);
  }
  if (!fields.lists("grouping", problem.grouping != Grouping::none)) return;
  fields.choice("grouping", problem.grouping, kGroupingNames);
  fields.size("groups", problem.groups, 1, kMostGroups);
  fields.rows("group_rows", problem.group_rows);
  fields.flag("interleaved", problem.interleaved);
}

bool may_quantize_input(const LinearProblem& problem) { return problem.weight.quantized() && !problem.x.quantized(); }

void check(const LinearProblem& problem) {
  const auto require = [](bool holds, const char* otherwise) {
    if (!holds) throw Error(ErrorKind::bad_value, otherwise);
  };
  require(problem.weight.quantized() || problem.x.values.dtype == problem.weight.values.dtype,
          "weight is plain, and x has another dtype; expected the same");
  require(!problem.gated || problem.n % 2 == 0, "n is odd; expected an even number when gated");
  require(!problem.quantize_input || may_quantize_input(problem),
          "quantize_input is true; expected a quantised weight and a plain x");
  require(!problem.x.quantized() || problem.x.microscaled() == problem.weight.microscaled(),
          "one of x and weight is fp8; expected both or neither");
  require(problem.k % values_per_element(problem.weight.values.dtype) == 0 &&
              problem.k % values_per_element(problem.x.values.dtype) == 0,
          "k is odd; expected an even number for FP4");
  require(problem.gated || (!problem.interleaved && problem.activation != Activation::clamped_swiglu),
          "gated is false; expected a gate with interleaved or clamped_swiglu");
  if (const auto& rotation = problem.rotation) {
    require(rotation->head_size % 2 == 0 && rotation->columns % rotation->head_size == 0,
            "rotated_columns is not whole heads of an even head_size; expected a multiple of one");
    require(problem.activation == Activation::none && !problem.gated && !problem.residual &&
                problem.grouping == Grouping::none,
            "rotated_columns is given; expected no activation, gate, residual or groups with it");
  }
  require(problem.grouping == Grouping::none || !problem.residual, "residual is given; expected none with groups");
  require(problem.grouping != Grouping::depth || (!problem.weight.quantized() && !problem.bias && !problem.gated),
          "grouping is depth; expected a plain weight, and no bias or gate");
}

bool quantizes_by_default(const Device& device, const LinearProblem& problem) {
  const std::int64_t rows = problem.grouping == Grouping::none ? problem.m : problem.group_rows;
  return may_quantize_input(problem) && ops::quantizes_by_default(device, problem.weight.scaling, rows);
}

/// The problem with the other row counts that calls usually have.
std::vector<LinearProblem> other_sizes(const LinearProblem& problem) {
  std::vector<LinearProblem> problems;
  const auto add = [&](std::int64_t rows, std::int64_t group_rows) {
    LinearProblem& sized = problems.emplace_back(problem);
    (problem.grouping == Grouping::depth ? sized.k : sized.m) = row_bucket(std::min(rows, kLargestSize));
    if (problem.grouping != Grouping::none) sized.group_rows = row_bucket(group_rows);
  };
  for (const std::int64_t rows : kOtherRowCounts) {
    if (problem.grouping == Grouping::counts) {
      add(std::max(problem.m, rows), rows);
      continue;
    }
    add(rows, divide_up(rows, problem.groups));
    if (problem.groups > 1) add(rows * problem.groups, rows);
  }
  return problems;
}

struct LinearJob {
  LinearProblem problem;
  // The caller may have set `quantize_input`, or left it to the chip. A report cannot always tell which.
  bool may_be_set;
  bool may_be_default;

  std::vector<planning::Request> operator()(const Device& device, const Toolchain& toolchain, Sizes sizes) const {
    std::vector<planning::Request> requests;
    const auto add = [&](LinearProblem sized) {
      if (may_be_set) requests.push_back(linear_request(sized, device, toolchain));
      sized.quantize_input = quantizes_by_default(device, sized);
      if (may_be_default && (!may_be_set || sized.quantize_input != problem.quantize_input)) {
        requests.push_back(linear_request(sized, device, toolchain));
      }
    };
    add(problem);
    if (sizes == Sizes::others) std::ranges::for_each(other_sizes(problem), add);
    return requests;
  }
};

template <class Calls, class Args>
Job job_of(const Args& args) {
  const Calls calls(args, Purpose::plan);
  const bool is_set = args.quantize_input.has_value();
  return LinearJob{problem_of(calls.product(0, args.quantize_input.value_or(false))), is_set, !is_set};
}

}  // namespace

std::string work_of(const LinearProblem& problem) {
  return WorkFields::written(problem.grouping == Grouping::none ? kLinear : kGroupedLinear, problem, list_fields);
}

Job job_for(const LinearShape& shape) { return job_for(args_for(shape)); }

Job job_for(const GroupedShape& shape) { return job_for(args_for(shape)); }

Job job_for(const LinearArgs& args) { return job_of<LinearCalls>(args); }

Job job_for(const GroupedLinearArgs& args) { return job_of<GroupedCalls>(args); }

Job read_linear_job(WorkFields& fields, const std::optional<Device>& ran_on) {
  LinearProblem problem;
  list_fields(fields, problem);
  check(problem);
  return LinearJob{problem, true, !ran_on || quantizes_by_default(*ran_on, problem) == problem.quantize_input};
}

}  // namespace warpfit::ops
