#include "ops/moe/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "ops/linear/grouped_arguments.hpp"
#include "ops/refusals.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

ScaledTensor check_weight(Checker& checker, std::string_view name, QuantizedNames parts, const Operand& operand,
                          DType x) {
  const ScaledTensor weight = check_operand(checker, name, parts, operand);
  if (weight.scaling == Scaling::none) require_same_dtype(name, weight.values.dtype, "x", x);
  return weight;
}

void check_routing(Checker& checker, const MoeArgs& args) {
  const Tensor& ids = args.expert_ids;
  require_indices("expert_ids", ids);
  checker.add("expert_ids", ids, Access::read);
  if (ids.rank != 2 || ids.shape[0] != args.x.shape[0] || ids.shape[1] > kMostExpertsPerToken) {
    refuse_shape("expert_ids", ids, fmt::format("[{}, k], with k at most {}", args.x.shape[0], kMostExpertsPerToken));
  }
  checker.add_floats("expert_weights", args.expert_weights, Access::read, shape_of(ids));
}

}  // namespace

Experts check_moe(const MoeArgs& args, Purpose purpose) {
  Checker checker(purpose);
  checker.add_floats("x", args.x, Access::read);
  if (args.x.rank != 2) refuse_shape("x", args.x, "[T, H]");
  check_routing(checker, args);
  const Experts experts{
      check_weight(checker, "gate_up", {"gate_up.data", "gate_up.scales", "gate_up.global_scale"}, args.gate_up,
                   args.x.dtype),
      check_weight(checker, "down", {"down.data", "down.scales", "down.global_scale"}, args.down, args.x.dtype)};
  const std::int64_t hidden = args.x.shape[1];
  const Tensor gate_up = unpacked(experts.gate_up.values);
  if (gate_up.rank != 3 || gate_up.shape[0] > kMostGroups || gate_up.shape[1] % 2 != 0 || gate_up.shape[2] != hidden) {
    refuse_shape("gate_up", gate_up, fmt::format("[E, 2I, {}], with E at most {}", hidden, kMostGroups));
  }
  const Tensor down = unpacked(experts.down.values);
  if (const std::array expected{experts.count(), hidden, experts.intermediate()};
      !std::ranges::equal(shape_of(down), expected)) {
    refuse_shape("down", down, in_words(expected));
  }
  if (args.gate_up_bias)
    checker.add_floats("gate_up_bias", *args.gate_up_bias, Access::read, shape_of(gate_up).first(2));
  if (args.down_bias) checker.add_floats("down_bias", *args.down_bias, Access::read, shape_of(down).first(2));
  checker.add_floats("out", args.out, Access::write, shape_of(args.x));
  if (args.activation > Activation::clamped_swiglu) {
    throw Error(ErrorKind::bad_value,
                fmt::format("activation is {}; expected an Activation", static_cast<int>(args.activation)));
  }
  if (args.quantize_input.value_or(false) && experts.gate_up.scaling == Scaling::none &&
      experts.down.scaling == Scaling::none) {
    throw Error(ErrorKind::bad_value, "quantize_input is true, but both weights are plain; expected a quantised one");
  }
  checker.check_overlaps();
  return experts;
}

}  // namespace warpfit::ops
