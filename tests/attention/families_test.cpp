// Every case, for every family and direction, as a test of its own, so that shards share the compiling evenly:
// Family/AttentionForward.CASE/FAMILY and Family/AttentionBackward.CASE/FAMILY. --gtest_random_seed=N draws other
// random cases.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <utility>

#include "attention/attention_tensors.hpp"
#include "attention/cases.hpp"
#include "kernels/in_parallel.hpp"
#include "ops/attention/families.hpp"
#include "plan/plan.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using PlanPointer = std::shared_ptr<const planning::Plan>;

constexpr std::array kFamilies{"cpu", "simt", "mma", "wgmma", "cudnn"};
constexpr int kRandomCases = 24;
/// These run on every configuration, and not only on the planner's choice.
constexpr std::array kForEveryPlan{"Plain", "CausalGrouped", "Width256", "DecodeLengths", "Fp8", "BooleanMask"};

struct Trial {
  std::string family;
  Direction direction;
  bool every_plan;
  /// Is given the dtype that tells most about the family.
  std::function<AttentionCase(DType)> make;
};

class AttentionTrial : public ::testing::Test {
 public:
  explicit AttentionTrial(Trial trial) : trial_(std::move(trial)) {}

 private:
  void TestBody() override {
    if (device() != kHost && gpu_count() == 0) GTEST_SKIP() << "no GPU";
    const Only only({trial_.family});
    const AttentionTensors tensors(trial_.make(is_general() ? DType::fp32 : usual_dtype()), device());
    AttentionArgs forward = tensors.args.forward;
    if (!tensors.spec.lse) forward.lse.reset();
    const ops::AttentionCall call = trial_.direction == Direction::forward ? call_of(forward, ops::Purpose::run)
                                                                           : call_of(tensors.args, ops::Purpose::run);
    const planning::Request request = request_for(call);
    std::vector<PlanPointer> plans = planning::Plan::all(request);
    if (plans.empty()) {
      refused(tensors.spec, planning::Plan::best(request)->decision());
      return;
    }
    if (!trial_.every_plan) plans.resize(1);
    if (plans.size() > 1) in_parallel(plans, [](const PlanPointer& plan) { plan->prepare(); });
    const ExpectedTensors answers = tensors.expected(trial_.direction);
    for (const PlanPointer& plan : plans) check(*plan, call, tensors, answers);
  }

  [[nodiscard]] int device() const { return trial_.family == "cpu" ? kHost : 0; }
  [[nodiscard]] bool is_general() const { return trial_.family == "cpu" || trial_.family == "simt"; }

  [[nodiscard]] planning::Request request_for(const ops::AttentionCall& call) const {
    Device planned = device() == kHost ? Device::at(kHost) : Device::current();
    // Planned for few SMs, a block walks several tiles even of a small problem.
    if (trial_.every_plan && call.longest_q > 1) planned.sms = std::min(planned.sms, 2);
    planning::Request request = ops::attention_request(problem_of(call), planned, Toolchain::installed());
    // The first-use check would only say that a kernel is wrong, and not where.
    request.sample = nullptr;
    return request;
  }

  void refused(const AttentionCase& spec, const Decision& decision) const {
    const auto own = std::ranges::find(decision.rejected, trial_.family, &Rejection::family);
    const std::string reason = own == decision.rejected.end() ? "there is no such family" : own->reason;
    ASSERT_FALSE(is_general()) << spec << ": " << reason;
    GTEST_SKIP() << reason;
  }

  void run(const planning::Plan& plan, const ops::AttentionCall& call) const {
    if (!call.gradients && call.out.empty()) return;
    const std::size_t bytes = plan.workspace_bytes(call);
    constexpr std::size_t kGuardBytes = 4096;
    const Memory workspace(bytes + kGuardBytes, device());
    workspace.write(0, Bytes(bytes + kGuardBytes, kNanByte));
    plan.run(call, {workspace.data(), bytes}, nullptr);
    EXPECT_TRUE(workspace.read(bytes, kGuardBytes) == Bytes(kGuardBytes, kNanByte)) << "it wrote past its workspace";
  }

  [[nodiscard]] std::vector<Bytes> bits_of(const AttentionTensors& t) const {
    if (trial_.direction == Direction::forward) return {t.out.bytes(), t.lse.bytes()};
    return {t.grad_q.bytes(),     t.grad_k.bytes(),    t.grad_v.bytes(),
            t.grad_sinks.bytes(), t.grad_bias.bytes(), t.grad_learned.bytes()};
  }

  void check(const planning::Plan& plan, const ops::AttentionCall& call, const AttentionTensors& tensors,
             const ExpectedTensors& answers) const {
    const std::string& config = plan.decision().chosen->config;
    try {
      tensors.prepare(trial_.direction, answers);
      run(plan, call);
      if (const auto result = tensors.is_right(trial_.direction, answers); !result) {
        FAIL() << "on " << config << ": " << result.message();
      }
      const bool is_repeatable = trial_.direction == Direction::forward || tensors.spec.deterministic || is_general();
      if (device() == kHost || !is_repeatable) return;
      const std::vector<Bytes> first = bits_of(tensors);
      tensors.prepare(trial_.direction, answers);
      run(plan, call);
      EXPECT_TRUE(bits_of(tensors) == first) << "a second call gave other bits on " << config << ": " << tensors.spec;
    } catch (const Error& error) {
      // A vendor's library may find no kernel only once it is asked.
      if (trial_.family == "cudnn" && error.kind() == ErrorKind::unsupported) GTEST_SKIP() << error.what();
      FAIL() << "on " << config << ": " << tensors.spec << "\n  " << error.what();
    }
  }

  Trial trial_;
};

void add_test(const std::string& name, const Trial& trial) {
  const char* suite = trial.direction == Direction::forward ? "Family/AttentionForward" : "Family/AttentionBackward";
  ::testing::RegisterTest(suite, (name + "/" + trial.family).c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [trial] { return new AttentionTrial(trial); });
}

void add_tests(const std::string& family, Direction direction) {
  const bool backward = direction == Direction::backward;
  const std::vector<NamedCase> cases = directed_cases(DType::bf16);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto& [name, spec] = cases[i];
    if (backward ? !spec.has_backward() : spec.deterministic) continue;
    const auto make = [i](DType dtype) { return directed_cases(dtype)[i].spec; };
    add_test(name, {family, direction, false, make});
    if (family != "cpu" && std::ranges::find(kForEveryPlan, name) != kForEveryPlan.end()) {
      add_test("EveryPlan" + name, {family, direction, true, make});
    }
  }
  for (int i = 0; i < kRandomCases; ++i) {
    const auto make = [=](DType dtype) {
      return random_case(GTEST_FLAG_GET(random_seed) * kRandomCases + i, dtype, backward);
    };
    add_test("Random" + std::to_string(i), {family, direction, false, make});
  }
}

const bool kAdded = [] {
  for (const char* family : kFamilies) {
    for (const Direction direction : {Direction::forward, Direction::backward}) add_tests(family, direction);
  }
  return true;
}();

}  // namespace
}  // namespace warpfit::testing
