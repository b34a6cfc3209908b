#include "cli/accuracy.hpp"

#include <gtest/gtest.h>

#include "cli/operands.hpp"
#include "ops/linear/describe.hpp"

namespace warpfit::cli {
namespace {

TEST(RunCheck, FailsAnUnwrittenOutputAndAnyOneWrongValue) {
  LinearArgs args = ops::args_for({.m = 3, .n = 5, .k = 200, .dtype = DType::fp32, .format = Format::fp8});
  const Storage storage = fill_at_random(args, false);
  EXPECT_FALSE(accuracy_of(args, false).passed());

  linear(args);
  EXPECT_TRUE(accuracy_of(args, false).passed());
  auto* out = static_cast<float*>(args.out.data);
  for (int index = 0; index < 3 * 5; ++index) {
    out[index] += 1e-4F;
    EXPECT_FALSE(accuracy_of(args, false).passed()) << index;
    out[index] -= 1e-4F;
  }
}

TEST(RunCheck, SamplesReachTheLastRowOfABigOutput) {
  constexpr int kRows = 300;
  constexpr int kColumns = 256;
  LinearArgs args = ops::args_for({.m = kRows, .n = kColumns, .k = 512, .dtype = DType::fp32});
  const Storage storage = fill_at_random(args, false);
  linear(args);
  const Accuracy accuracy = accuracy_of(args, false);
  EXPECT_TRUE(accuracy.passed());
  EXPECT_LT(accuracy.checked_outputs, kRows * kColumns);

  auto* out = static_cast<float*>(args.out.data);
  for (int column = 0; column < kColumns; ++column) out[(kRows - 1) * kColumns + column] = 0;
  EXPECT_FALSE(accuracy_of(args, false).passed());
}

}  // namespace
}  // namespace warpfit::cli
