#include <utility>

#include "ops/attention/families.hpp"
#include "ops/attention/simplify.hpp"
#include "ops/plan_checks.hpp"
#include "plan/plan.hpp"
#include "warpfit/attention_plan.hpp"

namespace warpfit {

struct AttentionPlan::State {
  std::shared_ptr<const planning::Plan> plan;
  ops::AttentionProblem problem;
  std::size_t workspace_bytes = 0;
};

namespace {

using ops::AttentionCall;
using ops::AttentionProblem;
using ops::call_of;
using ops::Layout;
using ops::Purpose;

/// Even with no queries there may be gradients to fill with zeros.
bool has_work(const AttentionCall& call) { return call.gradients || !call.out.empty(); }

std::size_t workspace_for(const planning::Plan& plan, const AttentionCall& call) {
  return has_work(call) ? plan.workspace_bytes(call) : 0;
}

AttentionPlan wrap(std::shared_ptr<const planning::Plan> plan, const AttentionCall& call) {
  const std::size_t bytes = workspace_for(*plan, call);
  return AttentionPlan(
      std::make_shared<AttentionPlan::State>(AttentionPlan::State{std::move(plan), problem_of(call), bytes}));
}

AttentionPlan best_plan(const AttentionCall& call, const Device& device, const Toolchain& toolchain) {
  return wrap(planning::Plan::best(attention_request(problem_of(call), device, toolchain)), call);
}

std::vector<AttentionPlan> every_plan(const AttentionCall& call, const Device& device, const Toolchain& toolchain) {
  std::vector<AttentionPlan> plans;
  for (auto& each : planning::Plan::all(attention_request(problem_of(call), device, toolchain))) {
    plans.push_back(wrap(std::move(each), call));
  }
  return plans;
}

/// Sizes that serve only estimates may differ, and tensors may be better aligned.
bool serves(const AttentionProblem& planned, AttentionProblem given) {
  given.batch = planned.batch;
  given.mask_bits = planned.mask_bits;
  given.q_length = planned.q_length;
  given.kv_length = planned.kv_length;
  if (given.window > 0 && planned.window > 0) given.window = planned.window;
  const auto relax = [](Layout& layout, const Layout& to) {
    layout.alignment = std::min(layout.alignment, to.alignment);
  };
  for (const auto operand :
       {&AttentionProblem::q, &AttentionProblem::k, &AttentionProblem::v, &AttentionProblem::out}) {
    relax(given.*operand, planned.*operand);
  }
  if (given.gradients && planned.gradients) {
    relax(given.gradients->out, planned.gradients->out);
    for (const auto operand : {&ops::GradientLayouts::q, &ops::GradientLayouts::k, &ops::GradientLayouts::v}) {
      std::optional<Layout>& layout = *given.gradients.*operand;
      const std::optional<Layout>& to = *planned.gradients.*operand;
      if (layout && to) relax(*layout, *to);
    }
  }
  return given == planned;
}

/// Why the plan cannot take the call, if it cannot.
std::optional<std::string> mismatch(const AttentionPlan::State& state, const AttentionCall& call) {
  const AttentionProblem problem = problem_of(call);
  if (problem.gradients.has_value() != state.problem.gradients.has_value()) {
    return fmt::format("the arguments are those of the other direction; the plan expects {}'s",
                       state.plan->decision().op);
  }
  if (!serves(state.problem, problem)) return ops::problem_mismatch(problem, state.problem);
  return ops::workspace_mismatch(workspace_for(*state.plan, call), state.workspace_bytes);
}

template <class Args>
bool takes(const AttentionPlan::State& state, const Args& args) {
  try {
    return state.plan->decision().chosen && !mismatch(state, simplified(call_of(args, Purpose::plan)));
  } catch (const Error&) {
    return false;
  }
}

void run_call(const AttentionPlan::State& state, const AttentionCall& call, void* workspace, Stream stream) {
  ops::check_device(state.plan->decision().device, Device::at(call.device));
  if (const auto reason = mismatch(state, call)) throw Error(ErrorKind::bad_value, *reason);
  if (!has_work(call)) return;
  ops::check_workspace(workspace, state.workspace_bytes);
  state.plan->run(call, {workspace, state.workspace_bytes}, stream);
}

}  // namespace

AttentionPlan plan(const AttentionArgs& args, const Device& device, const Toolchain& toolchain) {
  return best_plan(simplified(call_of(args, Purpose::plan)), device, toolchain);
}

AttentionPlan plan(const AttentionGradArgs& args, const Device& device, const Toolchain& toolchain) {
  return best_plan(simplified(call_of(args, Purpose::plan)), device, toolchain);
}

std::vector<AttentionPlan> all_plans(const AttentionArgs& args, const Device& device, const Toolchain& toolchain) {
  return every_plan(simplified(call_of(args, Purpose::plan)), device, toolchain);
}

std::vector<AttentionPlan> all_plans(const AttentionGradArgs& args, const Device& device, const Toolchain& toolchain) {
  return every_plan(simplified(call_of(args, Purpose::plan)), device, toolchain);
}

AttentionPlan::AttentionPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

const Decision& AttentionPlan::decision() const { return state_->plan->decision(); }

std::size_t AttentionPlan::workspace_bytes() const { return state_->workspace_bytes; }

bool AttentionPlan::accepts(const AttentionArgs& args) const { return takes(*state_, args); }

bool AttentionPlan::accepts(const AttentionGradArgs& args) const { return takes(*state_, args); }

void AttentionPlan::prepare() const { state_->plan->prepare(); }

void AttentionPlan::run(const AttentionArgs& args, void* workspace, Stream stream) const {
  run_call(*state_, simplified(call_of(args, Purpose::run)), workspace, stream);
}

void AttentionPlan::run(const AttentionGradArgs& args, void* workspace, Stream stream) const {
  run_call(*state_, simplified(call_of(args, Purpose::run)), workspace, stream);
}

}  // namespace warpfit
