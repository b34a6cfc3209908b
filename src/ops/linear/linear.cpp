#include "warpfit/linear.hpp"

#include <cstdint>
#include <utility>

#include "hardware/venue.hpp"
#include "ops/linear/arguments.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/grouped_arguments.hpp"
#include "ops/linear/rotation.hpp"
#include "ops/linear/sample.hpp"
#include "ops/linear/work.hpp"
#include "ops/plan_checks.hpp"
#include "plan/planner.hpp"
#include "warpfit/error.hpp"

namespace warpfit {

struct LinearPlan::State {
  std::shared_ptr<const planning::Plan> plan;
  ops::LinearProblem problem;
  std::size_t workspace_bytes = 0;
};

namespace {

using ops::GroupedCalls;
using ops::LinearCall;
using ops::LinearCalls;
using ops::LinearProblem;
using ops::Purpose;
using LinearPlanner = planning::Planner<LinearProblem, LinearCall>;
using State = LinearPlan::State;

LinearPlanner* new_planner(std::string_view name) {
  return new LinearPlanner({
      .name = name,
      .families = ops::families_with_rotation<ops::wgmma_linear, ops::mma_linear, ops::cublaslt_linear,
                                              ops::cutlass_linear, ops::simt_linear, ops::cpu_linear>(),
      .hash = ops::hash_of,
      .in_words = ops::in_words,
      .notes = ops::notes_on,
      .work = ops::work_of,
      .sample = ops::linear_sample,
  });
}

LinearPlanner& planner_for(const LinearProblem& problem) {
  // Never destroyed: other threads may still call at exit.
  static auto* const dense = new_planner(ops::kLinear);
  static auto* const grouped = new_planner(ops::kGroupedLinear);
  return problem.grouping == ops::Grouping::none ? *dense : *grouped;
}

/// Slices differ only in where they start, so one problem serves them all.
template <class Calls>
LinearProblem problem_on(const Device& device, const Calls& calls) {
  const bool quantize_input = calls.quantizes_input(device);
  LinearProblem problem = problem_of(calls.product(0, quantize_input));
  for (std::int64_t slice = 1; slice < calls.count(); ++slice) {
    problem = *common_problem(problem, problem_of(calls.product(slice, quantize_input)));
  }
  return problem;
}

template <class Calls>
void plan_and_run(const Calls& calls, Stream stream) {
  if (calls.empty()) return;
  const Device& device = hardware::device_for(calls.device(), stream);
  const LinearProblem problem = problem_on(device, calls);
  for (std::int64_t slice = 0; slice < calls.count(); ++slice) {
    planner_for(problem).run(problem, device, calls.product(slice, problem.quantize_input), stream);
    calls.finish(slice, stream);
  }
}

template <class Calls>
std::size_t workspace_for(const planning::Plan& plan, const LinearProblem& problem, const Calls& calls) {
  return calls.empty() ? 0 : plan.workspace_bytes(calls.product(0, problem.quantize_input));
}

template <class Calls>
std::shared_ptr<const State> state_of(std::shared_ptr<const planning::Plan> plan, const LinearProblem& problem,
                                      const Calls& calls) {
  const std::size_t bytes = workspace_for(*plan, problem, calls);
  return std::make_shared<State>(State{std::move(plan), problem, bytes});
}

template <class Plan, class Calls>
Plan best_plan(const Calls& calls, const Device& device, const Toolchain& toolchain) {
  const LinearProblem problem = problem_on(device, calls);
  return Plan(state_of(planning::Plan::best(ops::linear_request(problem, device, toolchain)), problem, calls));
}

template <class Plan, class Calls>
std::vector<Plan> every_plan(const Calls& calls, const Device& device, const Toolchain& toolchain) {
  const LinearProblem problem = problem_on(device, calls);
  std::vector<Plan> plans;
  for (auto& each : planning::Plan::all(ops::linear_request(problem, device, toolchain))) {
    plans.emplace_back(state_of(std::move(each), problem, calls));
  }
  return plans;
}

/// Why the plan cannot take the calls, if it cannot.
template <class Calls>
std::optional<std::string> mismatch(const State& state, const Calls& calls) {
  const LinearProblem problem = problem_on(state.plan->decision().device, calls);
  if (common_problem(state.problem, problem) != state.problem) return ops::problem_mismatch(problem, state.problem);
  return ops::workspace_mismatch(workspace_for(*state.plan, problem, calls), state.workspace_bytes);
}

template <class Calls, class Args>
bool plan_accepts(const State& state, const Args& args) {
  try {
    return state.plan->decision().chosen && !mismatch(state, Calls(args, Purpose::plan));
  } catch (const Error&) {
    return false;
  }
}

template <class Calls>
void run_plan(const State& state, const Calls& calls, void* workspace, Stream stream) {
  ops::check_device(state.plan->decision().device, Device::at(calls.device()));
  if (const auto reason = mismatch(state, calls)) throw Error(ErrorKind::bad_value, *reason);
  if (calls.empty()) return;
  ops::check_workspace(workspace, state.workspace_bytes);
  for (std::int64_t slice = 0; slice < calls.count(); ++slice) {
    state.plan->run(calls.product(slice, state.problem.quantize_input), {workspace, state.workspace_bytes}, stream);
    calls.finish(slice, stream);
  }
}

}  // namespace

planning::Request ops::linear_request(const LinearProblem& problem, const Device& device, const Toolchain& toolchain) {
  return planner_for(problem).request(problem, device, toolchain);
}

void ops::run_grouped(const LinearCall& call, Stream stream) {
  const LinearProblem problem = problem_of(call);
  planner_for(problem).run(problem, hardware::device_for(call.device, stream), call, stream);
}

void linear(const LinearArgs& args, Stream stream) { plan_and_run(LinearCalls(args, Purpose::run), stream); }

LinearPlan plan(const LinearArgs& args, const Device& device, const Toolchain& toolchain) {
  return best_plan<LinearPlan>(LinearCalls(args, Purpose::plan), device, toolchain);
}

std::vector<LinearPlan> all_plans(const LinearArgs& args, const Device& device, const Toolchain& toolchain) {
  return every_plan<LinearPlan>(LinearCalls(args, Purpose::plan), device, toolchain);
}

LinearPlan::LinearPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}
const Decision& LinearPlan::decision() const { return state_->plan->decision(); }
std::size_t LinearPlan::workspace_bytes() const { return state_->workspace_bytes; }
bool LinearPlan::accepts(const LinearArgs& args) const { return plan_accepts<LinearCalls>(*state_, args); }
void LinearPlan::prepare() const { state_->plan->prepare(); }

void LinearPlan::run(const LinearArgs& args, void* workspace, Stream stream) const {
  run_plan(*state_, LinearCalls(args, Purpose::run), workspace, stream);
}

void grouped_linear(const GroupedLinearArgs& args, Stream stream) {
  plan_and_run(GroupedCalls(args, Purpose::run), stream);
}

GroupedLinearPlan GroupedLinearPlan::best(const GroupedLinearArgs& args, const Device& device,
                                          const Toolchain& toolchain) {
  return best_plan<GroupedLinearPlan>(GroupedCalls(args, Purpose::plan), device, toolchain);
}

std::vector<GroupedLinearPlan> GroupedLinearPlan::all(const GroupedLinearArgs& args, const Device& device,
                                                      const Toolchain& toolchain) {
  return every_plan<GroupedLinearPlan>(GroupedCalls(args, Purpose::plan), device, toolchain);
}

GroupedLinearPlan::GroupedLinearPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}
const Decision& GroupedLinearPlan::decision() const { return state_->plan->decision(); }
std::size_t GroupedLinearPlan::workspace_bytes() const { return state_->workspace_bytes; }
bool GroupedLinearPlan::accepts(const GroupedLinearArgs& args) const {
  return plan_accepts<GroupedCalls>(*state_, args);
}
void GroupedLinearPlan::prepare() const { state_->plan->prepare(); }

void GroupedLinearPlan::run(const GroupedLinearArgs& args, void* workspace, Stream stream) const {
  run_plan(*state_, GroupedCalls(args, Purpose::run), workspace, stream);
}

}  // namespace warpfit
