#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "warpfit/linear.hpp"

namespace warpfit {

/// Which rows of `x` meet which matrix of the weight. Exactly one tensor is given. It is int32 and is read only on its
/// device, so a value that is out of range is clamped, not refused.
struct Groups {
  std::optional<Tensor> offsets{};  ///< `[G]`, ascending: where each group's rows end. `x` is `[M, K]`.
  std::optional<Tensor> counts{};   ///< `[G]`: how many of each group's rows are valid. `x` is `[G, M, K]`.
  /// `[M]`: each row's group, or -1. Only every 128th is read, and speaks for the 128 rows that it starts. Forward
  /// only.
  std::optional<Tensor> row_groups{};
  std::optional<std::int64_t> expected_rows{};  ///< Of a group. It guides the planner.
};

/// `linear` with a weight for each group of rows. Rows of `x` in no group may hold anything, and those of `out` are
/// left as they are.
struct GroupedLinearArgs {
  Operand x;
  Operand weight;  ///< `[G, N, K]`
  Tensor out;      ///< As `x`, with N columns, or N/2 when gated.
  Groups groups;
  std::optional<Tensor> bias{};  ///< `[G, N]`
  Activation activation = Activation::none;
  bool gated = false;
  bool interleaved = false;  ///< The gate is the even rows of each matrix, not its first half.
  std::optional<bool> quantize_input{};
};

/// Of the plain product. Each gradient is computed only if its tensor is given; rows in no group and empty groups get
/// zeros.
struct GroupedLinearGradArgs {
  Tensor grad_out;
  Operand x;
  Operand weight;
  Groups groups;
  std::optional<Tensor> grad_x{};
  std::optional<Tensor> grad_weight{};
};

WARPFIT_API void grouped_linear(const GroupedLinearArgs& args, Stream stream = nullptr);
WARPFIT_API void grouped_linear_backward(const GroupedLinearGradArgs& args, Stream stream = nullptr);

/// As `LinearPlan`. It accepts other row counts and other hints.
class WARPFIT_API GroupedLinearPlan {
 public:
  explicit GroupedLinearPlan(std::shared_ptr<const LinearPlan::State> state);
  [[nodiscard]] static GroupedLinearPlan best(const GroupedLinearArgs& args, const Device& device,
                                              const Toolchain& toolchain);
  [[nodiscard]] static std::vector<GroupedLinearPlan> all(const GroupedLinearArgs& args, const Device& device,
                                                          const Toolchain& toolchain);

  [[nodiscard]] const Decision& decision() const;
  [[nodiscard]] std::string explanation() const { return decision().explanation(); }
  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] bool accepts(const GroupedLinearArgs& args) const;
  void prepare() const;
  void run(const GroupedLinearArgs& args, void* workspace, Stream stream = nullptr) const;

 private:
  std::shared_ptr<const LinearPlan::State> state_;
};

// These are templates so that a braced list which would suit both kinds of arguments means `LinearArgs`.
template <class = void>
[[nodiscard]] GroupedLinearPlan plan(const GroupedLinearArgs& args, const Device& device = Device::current(),
                                     const Toolchain& toolchain = Toolchain::installed()) {
  return GroupedLinearPlan::best(args, device, toolchain);
}

template <class = void>
[[nodiscard]] std::vector<GroupedLinearPlan> all_plans(const GroupedLinearArgs& args,
                                                       const Device& device = Device::current(),
                                                       const Toolchain& toolchain = Toolchain::installed()) {
  return GroupedLinearPlan::all(args, device, toolchain);
}

}  // namespace warpfit
