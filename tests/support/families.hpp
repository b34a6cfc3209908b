#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "support/linear_case.hpp"
#include "warpfit/warpfit.hpp"

namespace warpfit::testing {

/// A test that runs under `Only` for one family, and is skipped where that family cannot run.
class FamilyTest : public ::testing::TestWithParam<std::string> {
 public:
  /// Why a family's tests cannot run here, if they cannot.
  [[nodiscard]] static std::optional<std::string> why_not(const std::string& family);
  /// What its products of two FP8 operands may lose, of their terms' size.
  [[nodiscard]] static double fp8_error_of(const std::string& family);

 protected:
  void SetUp() override;
  void TearDown() override { only_.reset(); }

  [[nodiscard]] static const std::string& family() { return GetParam(); }
  [[nodiscard]] static int device() { return family() == "cpu" ? kHost : 0; }
  /// What calls are planned for, which WARPFIT_AS can change.
  [[nodiscard]] static const Device& gpu() { return family() == "cpu" ? Device::at(kHost) : Device::current(); }
  [[nodiscard]] static bool is_compiled() { return family() == "wgmma" || family() == "mma"; }
  [[nodiscard]] static bool takes_plain_weights() { return family() != "cutlass"; }
  [[nodiscard]] static bool has_tensor_cores_for(DType dtype);

  /// Whether the family takes the case. Only the vendor's is asked; the others have a rule.
  [[nodiscard]] static bool takes(const LinearTensors& tensors);
  [[nodiscard]] static ::testing::AssertionResult is_right(const LinearTensors& tensors);
  /// Whether every linear call in `report()` ran on the family.
  [[nodiscard]] static ::testing::AssertionResult family_ran();

  /// Runs one plan, with a workspace of NaN.
  [[nodiscard]] static ::testing::AssertionResult plan_runs_right(const LinearPlan& plan, const LinearTensors& tensors);

  /// Runs the case through `linear`, and for simt through each of its kernels too. A case that the family does not take
  /// must be refused.
  [[nodiscard]] static ::testing::AssertionResult runs_right(const LinearTensors& tensors);
  /// A family that takes no plain weights gets the case with both operands in FP8.
  [[nodiscard]] static ::testing::AssertionResult runs_right(LinearCase spec);

 private:
  std::optional<Only> only_;
};

inline std::string family_name(const ::testing::TestParamInfo<std::string>& info) { return info.param; }

/// The calls of one operation in `report()`.
[[nodiscard]] std::uint64_t calls_of(std::string_view op);

/// Whether `body` throws an `Error` of this kind whose message holds `text`.
[[nodiscard]] ::testing::AssertionResult fails_with(ErrorKind kind, std::string_view text,
                                                    const std::function<void()>& body);

}  // namespace warpfit::testing
