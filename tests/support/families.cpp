#include "support/families.hpp"

#include <algorithm>

#include "ops/linear/cublaslt_library.hpp"
#include "ops/linear/describe.hpp"

namespace warpfit::testing {
namespace {

/// FP8 tensor cores keep about 13 bits while they sum one block.
constexpr double kFp8TensorCoreError = 0x1p-9;

bool has_cublaslt() {
  try {
    return ops::cublaslt().cublasLtMatmul != nullptr;
  } catch (const Error&) {
    return false;
  }
}

/// The library may find no algorithm for an odd layout, and the call must then go on to the next family.
bool cublaslt_declined(const ReportEntry& entry) {
  return entry.problem.find("-byte aligned") != std::string::npos &&
         std::ranges::any_of(entry.decision.rejected, [](const Rejection& rejection) {
           return rejection.family == "cublaslt" && rejection.reason.starts_with("failed: cuBLASLt");
         });
}

}  // namespace

std::optional<std::string> FamilyTest::why_not(const std::string& family) {
  if (family != "cpu" && gpu_count() == 0) return "no GPU";
  if ((family == "wgmma" || family == "mma") &&
      !(Device::current().features.has(family == "wgmma" ? Feature::wgmma : Feature::fp16_tensor_cores) &&
        Toolchain::installed().nvrtc)) {
    return "the GPU lacks the instructions, or there is no compiler";
  }
  if (family == "cublaslt" && (Device::current().rehearsed_on || !has_cublaslt())) return "no cuBLASLt";
  if (family == "cutlass") {
    const Only alone({family});
    const ops::LinearShape usual{.m = 128, .n = 128, .k = 128, .format = Format::fp8, .quantize_input = true};
    if (!plan(ops::args_for(usual), Device::current()).decision().chosen) return "no cutlass module that may run here";
  }
  return std::nullopt;
}

double FamilyTest::fp8_error_of(const std::string& family) {
  return family == "wgmma" || family == "cutlass" ||
                 (family == "mma" && Device::current().features.has(Feature::fp8_mma))
             ? kFp8TensorCoreError
             : 0;
}

void FamilyTest::SetUp() {
  if (const auto reason = why_not(family())) GTEST_SKIP() << *reason;
  only_.emplace(family() == "cublaslt" ? std::vector<std::string>{family(), "simt"} : std::vector{family()});
  reset_report();
}

bool FamilyTest::has_tensor_cores_for(DType dtype) {
  return dtype == DType::fp16 || (dtype == DType::bf16 && Device::current().features.has(Feature::bf16_tensor_cores));
}

bool FamilyTest::takes(const LinearTensors& tensors) {
  const LinearCase& spec = tensors.spec;
  if (family() == "cublaslt") return plan(tensors.args(), gpu()).decision().chosen->family == family();
  const bool multiplies_fp8 = spec.x.scaling != ops::Scaling::none || spec.quantize_input;
  if (family() == "cutlass") return multiplies_fp8 && spec.k > 0 && spec.weight.scaling != ops::Scaling::block_1x128;
  return !is_compiled() || (spec.k > 0 && (multiplies_fp8 || has_tensor_cores_for(spec.dtype)));
}

::testing::AssertionResult FamilyTest::is_right(const LinearTensors& tensors) {
  return tensors.is_right(fp8_error_of(family()));
}

::testing::AssertionResult FamilyTest::family_ran() {
  if (calls_of("linear") == 0) return ::testing::AssertionFailure() << "nothing ran";
  for (const ReportEntry& entry : report()) {
    if (entry.decision.op == "linear" && entry.decision.chosen->family != family() && !cublaslt_declined(entry)) {
      return ::testing::AssertionFailure() << entry.problem << ": " << entry.decision.explanation();
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult FamilyTest::runs_right(const LinearTensors& tensors) {
  const LinearArgs args = tensors.args();
  if (!takes(tensors)) {
    const Only alone({family()});
    return fails_with(ErrorKind::unsupported, "not " + family(), [&] { linear(args); });
  }
  reset_report();
  tensors.reset_outputs();
  linear(args);
  if (const auto result = family_ran(); !result) return result;
  if (auto result = is_right(tensors); !result) return result << " on " << report().front().decision.chosen->config;
  if (family() != "simt" && family() != "cutlass") return ::testing::AssertionSuccess();

  for (const LinearPlan& each : all_plans(args, gpu())) {
    if (const auto result = plan_runs_right(each, tensors); !result) return result;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult FamilyTest::runs_right(LinearCase spec) {
  if (!takes_plain_weights()) {
    if (spec.weight.scaling == ops::Scaling::none) spec.weight.scaling = ops::Scaling::block_128x128;
    spec.quantize_input = spec.x.scaling == ops::Scaling::none;
  }
  return runs_right(LinearTensors(std::move(spec), device()));
}

::testing::AssertionResult FamilyTest::plan_runs_right(const LinearPlan& plan, const LinearTensors& tensors) {
  const Memory workspace(plan.workspace_bytes(), device());
  workspace.write(0, Bytes(plan.workspace_bytes(), kNanByte));
  tensors.reset_outputs();
  plan.run(tensors.args(), workspace.data());
  return is_right(tensors) << " on " << plan.decision().chosen->config;
}

std::uint64_t calls_of(std::string_view op) {
  std::uint64_t calls = 0;
  for (const ReportEntry& entry : report()) calls += entry.decision.op == op ? entry.calls : 0;
  return calls;
}

::testing::AssertionResult fails_with(ErrorKind kind, std::string_view text, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string_view(error.what()).find(text) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace warpfit::testing
