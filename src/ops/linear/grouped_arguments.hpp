#pragma once

#include <cstdint>

#include "ops/linear/arguments.hpp"
#include "warpfit/grouped.hpp"

namespace warpfit::ops {

/// Far above any model's experts. Kernels look through them all for each tile.
inline constexpr std::int64_t kMostGroups = std::int64_t{1} << 16;

/// The rows of a group when the caller gives no hint. `rows` are x's: of each matrix by `counts`, of all otherwise.
[[nodiscard]] std::int64_t default_group_rows(Grouping grouping, std::int64_t rows, std::int64_t groups);

/// Of groups that have been checked.
[[nodiscard]] kernels::GroupParams params_of(const Groups& given, std::int64_t groups);

/// What the forward and the backward grouped call have in common, checked.
struct GroupedOperands : Operands {
  kernels::GroupParams groups;
  std::int64_t expected_rows;

  GroupedOperands(Checker& checker, const Operand& x_argument, const Operand& weight_argument, const Groups& given,
                  Activation activation = Activation::none, bool is_gated = false);
};

/// Checked `GroupedLinearArgs`, which must outlive it. It answers as `LinearCalls` does, with one slice.
class GroupedCalls {
 public:
  GroupedCalls(const GroupedLinearArgs& args, Purpose purpose);

  [[nodiscard]] int device() const { return args_.out.device; }
  [[nodiscard]] bool empty() const { return is_empty(args_.out) || operands_.groups.count == 0; }
  [[nodiscard]] static std::int64_t count() { return 1; }
  [[nodiscard]] bool quantizes_input(const Device& device) const;
  [[nodiscard]] LinearCall product(std::int64_t slice, bool quantize_input) const;
  static void finish(std::int64_t /*slice*/, Stream /*stream*/) {}

 private:
  const GroupedLinearArgs& args_;
  GroupedOperands operands_;
};

/// Plans and launches a grouped call that is valid and has an output, as `grouped_linear` does after its checks.
void run_grouped(const LinearCall& call, Stream stream);

}  // namespace warpfit::ops
