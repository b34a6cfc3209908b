#include "warpfit/moe.hpp"

#include <algorithm>

#include "hardware/venue.hpp"
#include "ops/linear/grouped_arguments.hpp"
#include "ops/moe/arguments.hpp"
#include "ops/moe/routing.hpp"
#include "ops/pointwise.hpp"
#include "plan/scratch.hpp"

namespace warpfit {
namespace ops {
namespace {

/// Longer calls go in slices, which bounds the scratch memory and the cost of sorting.
constexpr std::int64_t kMostPairs = std::int64_t{1} << 17;

Tensor some_rows(Tensor tensor, std::int64_t first, std::int64_t count) {
  tensor.data = static_cast<std::byte*>(tensor.data) + (first * tensor.strides[0] * size_of(tensor.dtype));
  tensor.shape[0] = count;
  return tensor;
}

Tensor tensor_of(const Matrix& m, int device) {
  return {m.data, m.dtype, device, 2, {m.rows, m.columns}, {m.row_stride, m.column_stride}};
}

/// Some tokens' way through the experts.
class Layer {
 public:
  /// `args` holds only these tokens, and must outlive it.
  Layer(const MoeArgs& args, const Experts& experts, std::int64_t expected_rows, Arena& arena, Stream stream)
      : args_(args),
        experts_(experts),
        expected_rows_(expected_rows),
        stream_(stream),
        routing_(matrix_of(args.expert_ids), matrix_of(args.expert_weights), experts.count(), arena, device(), stream),
        x_{matrix_of(args.x)} {
    const std::int64_t pairs = rows_of(args.expert_ids) * columns_of(args.expert_ids);
    hidden_ = arena.take(args.x.dtype, pairs, experts.intermediate(), false);
    results_ = arena.take(args.x.dtype, pairs, x_.values.columns, false);
    // The first product is done with the sorted tokens before the second writes its results.
    sorted_ = {results_};
    // Rounding comes before the copies, of which each token has several.
    if (quantizes(experts.gate_up) && !is_microscaled(experts.gate_up.scaling)) {
      x_ = arena.take_rounded(x_.values);
      sorted_ = {Arena(results_.data).take(DType::e4m3, pairs, results_.columns, false), arena.take_scales(results_, 1),
                 Scaling::block_1x128};
    }
  }

  void run() const {
    if (x_.scaling != Scaling::none) {
      quantize(args_.x, {tensor_of(x_.values, device()), tensor_of(x_.scales, device())}, stream_);
    }
    routing_.gather(x_, sorted_);
    if (hidden_.columns > 0) {
      LinearCall up = product(sorted_, experts_.gate_up, args_.gate_up_bias, hidden_);
      up.activation = args_.activation;
      up.gated = true;
      up.interleaved = args_.interleaved;
      run_grouped(up, stream_);
    }
    run_grouped(product({hidden_}, experts_.down, args_.down_bias, results_), stream_);
    routing_.combine(results_, matrix_of(args_.out));
  }

 private:
  [[nodiscard]] int device() const { return args_.x.device; }

  [[nodiscard]] bool quantizes(const ScaledTensor& weight) const {
    if (weight.scaling == Scaling::none) return false;
    return args_.quantize_input.value_or(
        quantizes_by_default(hardware::device_for(device(), stream_), weight.scaling, expected_rows_));
  }

  [[nodiscard]] LinearCall product(const ScaledMatrix& x, const ScaledTensor& weight, const std::optional<Tensor>& bias,
                                   const Matrix& out) const {
    return {.x = x,
            .weight = matrices_of(weight),
            .out = out,
            .bias = bias ? std::optional{matrices_of(*bias)} : std::nullopt,
            .quantize_input = x.scaling == Scaling::none && quantizes(weight),
            .device = device(),
            .groups = routing_.groups(),
            .expected_rows = expected_rows_};
  }

  const MoeArgs& args_;
  const Experts& experts_;
  std::int64_t expected_rows_;
  Stream stream_;
  Routing routing_;
  ScaledMatrix x_;
  ScaledMatrix sorted_;
  Matrix hidden_;
  Matrix results_;
};

}  // namespace
}  // namespace ops

void moe(const MoeArgs& args, Stream stream) {
  const ops::Experts experts = ops::check_moe(args);
  if (ops::is_empty(args.out)) return;
  const std::int64_t tokens = args.x.shape[0];
  const std::int64_t choices = args.expert_ids.shape[1];
  if (choices == 0 || experts.count() == 0) return ops::fill_with_zeros(args.out, stream);

  const std::int64_t each = ops::divide_up(tokens, ops::divide_up(tokens, ops::kMostPairs / choices));
  const std::int64_t expected_rows = ops::default_group_rows(ops::Grouping::offsets, each * choices, experts.count());
  for (std::int64_t first = 0; first < tokens; first += each) {
    MoeArgs slice = args;
    for (Tensor* tensor : {&slice.x, &slice.expert_ids, &slice.expert_weights, &slice.out}) {
      *tensor = ops::some_rows(*tensor, first, std::min(each, tokens - first));
    }
    ops::Arena measured(nullptr);
    [[maybe_unused]] const ops::Layer unplaced(slice, experts, expected_rows, measured, stream);
    const planning::Scratch scratch(measured.used(), args.x.device, stream);
    ops::Arena arena(scratch.data());
    ops::Layer(slice, experts, expected_rows, arena, stream).run();
  }
}

}  // namespace warpfit
