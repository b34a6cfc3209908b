#include "ops/linear/work.hpp"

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
}

struct LinearJob {
  LinearProblem problem;
  // The caller may have set `quantize_input`, or left it to the chip. A report cannot always tell which.
  bool may_be_set;
  bool may_be_default;

  std::vector<planning::Request> operator()(const Device& device, const Toolchain& toolchain, Sizes sizes) const {
    std::vector<planning::Request> requests;
    const auto add = [&](std::int64_t rows) {
      LinearProblem sized = problem;
      sized.m = row_bucket(rows);
      if (may_be_set) requests.push_back(linear_request(sized, device, toolchain));
      sized.quantize_input = may_quantize_input(sized) && quantizes_by_default(device, sized.weight.scaling, rows);
      if (may_be_default && (!may_be_set || sized.quantize_input != problem.quantize_input)) {
        requests.push_back(linear_request(sized, device, toolchain));
      }
    };
    add(problem.m);
    if (sizes == Sizes::others) {
      for (const std::int64_t rows : kOtherRowCounts) add(rows);
    }
    return requests;
  }
};

}  // namespace

std::string work_of(const LinearProblem& problem) {
  WorkFields fields = WorkFields::writing(problem.grouping == Grouping::none ? kLinear : kGroupedLinear);
  LinearProblem listed = problem;
  list_fields(fields, listed);
  return fields.json();
}

Job job_for(const LinearShape& shape) {
  const LinearArgs args = args_for(shape);
  const LinearCalls calls(args, Purpose::plan);
  const bool is_set = shape.quantize_input.has_value();
  return LinearJob{problem_of(calls.product(0, shape.quantize_input.value_or(false))), is_set, !is_set};
}

Job read_linear_job(WorkFields& fields, const std::optional<Device>& ran_on) {
  LinearProblem problem;
  list_fields(fields, problem);
  check(problem);
  return LinearJob{
      problem, true,
      !ran_on || quantizes_by_default(*ran_on, problem.weight.scaling, problem.m) == problem.quantize_input};
}

}  // namespace warpfit::ops
