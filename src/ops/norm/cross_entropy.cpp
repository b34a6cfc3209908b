#include "warpfit/cross_entropy.hpp"

#include <array>
#include <string_view>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "kernels/built_in/cross_entropy.hpp"
#include "ops/checks.hpp"
#include "ops/norm/team.hpp"
#include "ops/refusals.hpp"
#include "ops/row_slices.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

kernels::View by_row(const Tensor& tensor) {
  return {tensor.data, tensor.strides[0], tensor.rank > 1 ? tensor.strides[1] : 0};
}

void add_fp32(Checker& checker, std::string_view name, const Tensor& tensor, Access access, Shape shape) {
  if (tensor.dtype != DType::fp32) refuse_dtype(name, tensor.dtype, "fp32");
  checker.add_floats(name, tensor, access, shape);
}

/// Checks what both passes take. They write `losses` and `statistics`, or read them.
template <class Args>
kernels::CrossEntropyParams checked_params(Checker& checker, const Args& args, std::string_view losses_name,
                                           const Tensor& losses, Access access) {
  const Tensor& logits = args.logits;
  const Tensor& labels = args.labels;
  checker.add_floats("logits", logits, Access::read);
  if (logits.rank != 2 || logits.shape[1] == 0) refuse_shape("logits", logits, "[rows, classes] with a class or more");
  const std::array<std::int64_t, 2> pairs{logits.shape[0], 2};
  const Shape rows = Shape(pairs).first(1);
  require_indices("labels", labels);
  checker.add("labels", labels, Access::read);
  require_shape("labels", labels, rows);
  add_fp32(checker, losses_name, losses, access, rows);
  add_fp32(checker, "statistics", args.statistics, access, pairs);
  return {.logits = typed_view(matrix_of(logits)),
          .grad_logits = {},
          .labels = by_row(labels),
          .losses = by_row(losses),
          .statistics = by_row(args.statistics),
          .ignored_label = args.ignore_index,
          .rows = static_cast<kernels::u32>(logits.shape[0]),
          .columns = static_cast<kernels::u32>(logits.shape[1]),
          .team_size = team_size_for(divide_up(logits.shape[1], std::int64_t{kernels::kLossQuads} * kernels::kQuad)),
          .wide_labels = labels.dtype == DType::int64};
}

template <bool Backward>
void run_loss(const kernels::CrossEntropyParams& params, int device, Stream stream) {
  if (params.rows == 0) return;
  if (device == kHost) {
    Alone crew;
    for (kernels::u32 index = 0; index < params.rows; ++index) {
      const kernels::LossRow row(params, index, {0, 1});
      Backward ? row.differentiate() : row.measure(crew);
    }
    return;
  }
  static auto* const loaded = new hardware::OncePerKey<int, jit::Kernel>;  // Never destroyed: threads may call at exit.
  const hardware::ContextGuard context(device);
  const jit::Kernel& kernel = loaded->get(device, [&] {
    return jit::Kernel::built_in("cross_entropy", Backward ? "warpfit_cross_entropy_backward" : "warpfit_cross_entropy",
                                 device);
  });
  jit::LaunchShape shape = launch_of_teams(params.rows, params.team_size);
  shape.dependent = true;
  kernel.launch(shape, &params, stream);
}

}  // namespace
}  // namespace warpfit::ops

namespace warpfit {

void cross_entropy(const CrossEntropyArgs& args, Stream stream) {
  ops::Checker checker(ops::Purpose::run);
  const auto params = ops::checked_params(checker, args, "losses", args.losses, ops::Access::write);
  checker.check_overlaps();
  ops::run_loss<false>(params, checker.device(), stream);
}

void cross_entropy_backward(const CrossEntropyGradArgs& args, Stream stream) {
  ops::Checker checker(ops::Purpose::run);
  auto params = ops::checked_params(checker, args, "grad_losses", args.grad_losses, ops::Access::read);
  checker.add_floats("grad_logits", args.grad_logits, ops::Access::write, ops::shape_of(args.logits));
  checker.check_overlaps();
  params.grad_logits = ops::typed_view(ops::matrix_of(args.grad_logits));
  ops::run_loss<true>(params, checker.device(), stream);
}

}  // namespace warpfit
