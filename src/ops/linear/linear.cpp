#include "warpfit/linear.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "hardware/venue.hpp"
#include "ops/linear/arguments.hpp"
#include "ops/linear/families.hpp"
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

using ops::LinearCall;
using ops::LinearCalls;
using ops::LinearProblem;
using ops::Purpose;
using LinearPlanner = planning::Planner<LinearProblem, LinearCall>;

LinearPlanner& planner() {
  // Never destroyed: other threads may still call at exit.
  static auto* const instance = new LinearPlanner({
      .name = "linear",
      .families = {ops::wgmma_linear(), ops::mma_linear(), ops::cublaslt_linear(), ops::simt_linear(),
                   ops::cpu_linear()},
      .hash = ops::hash_of,
      .in_words = ops::in_words,
      .notes = ops::notes_on,
      .work = ops::work_of,
      .sample = ops::linear_sample,
  });
  return *instance;
}

/// Slices differ only in where they start, so one problem serves them all.
LinearProblem problem_on(const Device& device, const LinearCalls& calls) {
  const bool quantize_input = calls.quantizes_input(device);
  LinearProblem problem = problem_of(calls.product(0, quantize_input));
  for (std::int64_t slice = 1; slice < calls.count(); ++slice) {
    problem = *common_problem(problem, problem_of(calls.product(slice, quantize_input)));
  }
  return problem;
}

std::size_t workspace_for(const planning::Plan& plan, const LinearProblem& problem, const LinearCalls& calls) {
  return calls.empty() ? 0 : plan.workspace_bytes(calls.product(0, problem.quantize_input));
}

LinearPlan wrap(std::shared_ptr<const planning::Plan> plan, const LinearProblem& problem, const LinearCalls& calls) {
  const std::size_t bytes = workspace_for(*plan, problem, calls);
  return LinearPlan(std::make_shared<LinearPlan::State>(LinearPlan::State{std::move(plan), problem, bytes}));
}

/// Why the plan cannot take the calls, if it cannot.
std::optional<std::string> mismatch(const LinearPlan::State& state, const LinearCalls& calls) {
  const LinearProblem problem = problem_on(state.plan->decision().device, calls);
  if (common_problem(state.problem, problem) != state.problem) return ops::problem_mismatch(problem, state.problem);
  return ops::workspace_mismatch(workspace_for(*state.plan, problem, calls), state.workspace_bytes);
}

}  // namespace

planning::Request ops::linear_request(const LinearProblem& problem, const Device& device, const Toolchain& toolchain) {
  return planner().request(problem, device, toolchain);
}

void linear(const LinearArgs& args, Stream stream) {
  const LinearCalls calls(args, Purpose::run);
  if (calls.empty()) return;
  const Device& device = hardware::device_for(calls.device(), stream);
  const LinearProblem problem = problem_on(device, calls);
  for (std::int64_t slice = 0; slice < calls.count(); ++slice) {
    planner().run(problem, device, calls.product(slice, problem.quantize_input), stream);
    calls.finish(slice, stream);
  }
}

LinearPlan plan(const LinearArgs& args, const Device& device, const Toolchain& toolchain) {
  const LinearCalls calls(args, Purpose::plan);
  const LinearProblem problem = problem_on(device, calls);
  return wrap(planning::Plan::best(planner().request(problem, device, toolchain)), problem, calls);
}

std::vector<LinearPlan> all_plans(const LinearArgs& args, const Device& device, const Toolchain& toolchain) {
  const LinearCalls calls(args, Purpose::plan);
  const LinearProblem problem = problem_on(device, calls);
  std::vector<LinearPlan> plans;
  for (auto& each : planning::Plan::all(planner().request(problem, device, toolchain))) {
    plans.push_back(wrap(std::move(each), problem, calls));
  }
  return plans;
}

LinearPlan::LinearPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

const Decision& LinearPlan::decision() const { return state_->plan->decision(); }

std::size_t LinearPlan::workspace_bytes() const { return state_->workspace_bytes; }

bool LinearPlan::accepts(const LinearArgs& args) const {
  try {
    return decision().chosen && !mismatch(*state_, LinearCalls(args, Purpose::plan));
  } catch (const Error&) {
    return false;
  }
}

void LinearPlan::prepare() const { state_->plan->prepare(); }

void LinearPlan::run(const LinearArgs& args, void* workspace, Stream stream) const {
  const LinearCalls calls(args, Purpose::run);
  ops::check_device(decision().device, Device::at(calls.device()));
  if (const auto reason = mismatch(*state_, calls)) throw Error(ErrorKind::bad_value, *reason);
  if (calls.empty()) return;
  ops::check_workspace(workspace, workspace_bytes());
  for (std::int64_t slice = 0; slice < calls.count(); ++slice) {
    state_->plan->run(calls.product(slice, state_->problem.quantize_input), {workspace, workspace_bytes()}, stream);
    calls.finish(slice, stream);
  }
}

}  // namespace warpfit
