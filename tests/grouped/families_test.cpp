// Runs the directed cases on every family, as Family/Grouped.NAME/FAMILY.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string>

#include "grouped/grouped_case.hpp"
#include "ops/linear/work.hpp"
#include "plan/plan.hpp"
#include "support/families.hpp"
#include "support/graph.hpp"

namespace warpfit::testing {
namespace {

constexpr std::array kFamilies{"cpu", "simt", "mma", "wgmma", "cutlass"};

/// The cutlass family takes only products of two quantised operands.
GroupedCase with_both_quantized(GroupedCase spec) {
  if (!spec.weight.format) spec.weight.format = Format::fp8;
  if (!spec.x.format && spec.weight.format == Format::nvfp4) spec.x.format = Format::nvfp4;
  spec.quantize_input = !spec.x.format;
  return spec;
}

class GroupedTrial : public ::testing::Test {
 public:
  explicit GroupedTrial(std::string family) : family_(std::move(family)) {}

 protected:
  void SetUp() override {
    if (const auto reason = FamilyTest::why_not(family_)) GTEST_SKIP() << *reason;
    only_.emplace(std::vector{family_});
  }
  void TearDown() override { only_.reset(); }

  [[nodiscard]] int device() const { return family_ == "cpu" ? kHost : 0; }
  [[nodiscard]] bool is_compiled() const { return family_ == "mma" || family_ == "wgmma"; }
  [[nodiscard]] Device gpu() const { return family_ == "cpu" ? Device::at(kHost) : Device::current(); }
  [[nodiscard]] Bounded expected(const GroupedTensors& tensors) const {
    return tensors.expected(FamilyTest::fp8_error_of(family_));
  }

  /// Whether the family is allowed to refuse the case.
  [[nodiscard]] bool may_refuse(const GroupedCase& spec) const {
    if (family_ == "cutlass") {
      const bool has_units = spec.weight.format == Format::fp8 || gpu().features.has(Feature::block_scaled_mma);
      return !has_units || spec.k == 0 || spec.weight.format == Format::mxfp4;
    }
    const bool is_narrow = spec.x.format || spec.quantize_input;
    const bool lacks_bf16 = !gpu().features.has(Feature::bf16_tensor_cores);
    const bool needs_bf16 = is_narrow ? spec.weight.format != Format::fp8 : spec.dtype == DType::bf16;
    const bool has_e8m0 = spec.weight.format == Format::mxfp8 || spec.weight.format == Format::mxfp4;
    if (family_ == "wgmma" && has_e8m0 && !is_narrow && spec.dtype == DType::fp16) return true;
    return is_compiled() && (spec.k == 0 || spec.dtype == DType::fp32 || (lacks_bf16 && needs_bf16));
  }

  [[nodiscard]] const std::string& family() const { return family_; }

 private:
  std::string family_;
  std::optional<Only> only_;
};

class Forward : public GroupedTrial {
 public:
  Forward(std::string family, std::size_t index, int share)
      : GroupedTrial(std::move(family)), index_(index), share_(share) {}

  /// A case's plans are dealt to this many tests, so that processes can share them.
  static constexpr int kShares = 4;
  static constexpr int kBestPlan = -1;

 private:
  void TestBody() override {
    GroupedCase spec = grouped_cases(usual_dtype())[index_].spec;
    if (family() == "cutlass") spec = with_both_quantized(spec);
    const GroupedTensors tensors(spec, device());
    const ops::LinearCall call = tensors.call();
    Device planned = gpu();
    // Planned for few SMs, a block walks several tiles even of a small problem.
    if (share_ != kBestPlan) planned.sms = std::min(planned.sms, 4);
    planning::Request request = ops::linear_request(problem_of(call), planned, Toolchain::installed());
    // The first-use check would only say that a kernel is wrong, and not where.
    request.sample = nullptr;
    const auto plans = planning::Plan::all(request);
    if (plans.empty()) {
      ASSERT_TRUE(may_refuse(spec)) << spec << '\n' << planning::Plan::best(request)->decision().explanation();
      GTEST_SKIP() << "its tensor cores do not take these types";
    }
    const Bounded answers = expected(tensors);
    // The simt family has few kernels, and they are built in.
    const std::size_t end = share_ == kBestPlan && is_compiled() ? 1 : plans.size();
    for (std::size_t i = std::max(share_, 0); i < end; i += share_ == kBestPlan ? 1 : kShares) {
      SCOPED_TRACE(::testing::Message() << "on " << plans[i]->decision().chosen->config << ": " << spec);
      check(*plans[i], call, tensors, answers);
    }
  }

  void check(const planning::Plan& plan, const ops::LinearCall& call, const GroupedTensors& tensors,
             const Bounded& answers) const {
    constexpr std::size_t kGuardBytes = 4096;
    const std::size_t bytes = plan.workspace_bytes(call);
    const Memory workspace(bytes + kGuardBytes, device());
    const auto run = [&] {
      workspace.write(0, Bytes(bytes + kGuardBytes, kNanByte));
      tensors.reset_out();
      plan.run(call, {workspace.data(), bytes}, nullptr);
      return tensors.out_bytes();
    };
    try {
      const Bytes first = run();
      if (const std::string faults = tensors.faults(answers); !faults.empty()) FAIL() << faults;
      EXPECT_TRUE(workspace.read(bytes, kGuardBytes) == Bytes(kGuardBytes, kNanByte)) << "it wrote past its workspace";
      EXPECT_TRUE(device() == kHost || run() == first) << "a second call gave other bits";
    } catch (const Error& error) {
      FAIL() << error.what();
    }
  }

  std::size_t index_;
  int share_;
};

class Backward : public GroupedTrial {
 public:
  Backward(std::string family, std::size_t index) : GroupedTrial(std::move(family)), index_(index) {}

 private:
  void TestBody() override {
    const GroupedCase spec = grouped_cases(usual_dtype())[index_].spec;
    const std::string faults = GroupedTensors(spec, device()).backward_faults();
    EXPECT_TRUE(faults.empty()) << spec << faults;
  }

  std::size_t index_;
};

/// Through the public call, so with the first-use check, and on a GPU from a graph that captured that first call.
class ChangingCounts : public GroupedTrial {
 public:
  ChangingCounts(std::string family, Grouping grouping, std::optional<Format> format)
      : GroupedTrial(std::move(family)), grouping_(grouping), format_(format) {}

 private:
  void TestBody() override {
    GroupedTensors tensors({.grouping = grouping_,
                            .sizes = {140, 0, 3, 9},
                            .n = 72,
                            .k = 160,
                            .weight = {format_},
                            .quantize_input = format_ == Format::fp8,
                            .poisoned = false},
                           device());
    const auto replay = captured(device(), [&](Stream stream) { grouped_linear(tensors.args(), stream); });
    for (const std::vector<int>& sizes : {std::vector{140, 0, 3, 9}, {0, 0, 0, 0}, {1, 66, 0, 85}, {0, 0, 0, 143}}) {
      tensors.resize(sizes);
      tensors.reset_out();
      replay();
      const std::string faults = tensors.faults(expected(tensors));
      EXPECT_TRUE(faults.empty()) << ::testing::PrintToString(sizes) << faults;
    }
  }

  Grouping grouping_;
  std::optional<Format> format_;
};

template <class Trial, class... Arguments>
void add_test(const char* suite, const std::string& name, const std::string& family, Arguments... arguments) {
  ::testing::RegisterTest(suite, (name + "/" + family).c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [=]() -> GroupedTrial* { return new Trial(family, arguments...); });
}

void add_tests(const std::string& family) {
  const std::vector<NamedGroupedCase> cases = grouped_cases(DType::bf16);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto& [name, spec, for_every_plan, backward] = cases[i];
    if (family == "cutlass" && (backward || spec.grouping == Grouping::depth)) continue;
    if (backward) {
      add_test<Backward>("Family/GroupedBackward", name, family, i);
    } else if (!for_every_plan || family == "simt" || family == "cutlass") {
      add_test<Forward>("Family/Grouped", name, family, i, Forward::kBestPlan);
    } else if (family != "cpu") {
      for (int share = 0; share < Forward::kShares; ++share) {
        add_test<Forward>("Family/GroupedEveryPlan", name + std::to_string(share), family, i, share);
      }
    }
  }
  add_test<ChangingCounts>("Family/GroupedGraph", "CountsFp8", family, Grouping::counts, Format::fp8);
  if (family == "cutlass") {
    add_test<ChangingCounts>("Family/GroupedGraph", "OffsetsFp8", family, Grouping::offsets, Format::fp8);
    return;
  }
  add_test<ChangingCounts>("Family/GroupedGraph", "OffsetsPlain", family, Grouping::offsets, std::optional<Format>{});
  add_test<ChangingCounts>("Family/GroupedGraph", "CountsNvfp4", family, Grouping::counts, Format::nvfp4);
}

const bool kAdded = [] {
  for (const char* family : kFamilies) add_tests(family);
  return true;
}();

}  // namespace
}  // namespace warpfit::testing
