#include "warpfit/moe.hpp"

#include <algorithm>

#include "hardware/venue.hpp"
#include "ops/linear/grouped_arguments.hpp"
#include "ops/moe/arguments.hpp"
#include "ops/moe/routing.hpp"
#include "ops/pointwise.hpp"
#include "ops/row_slices.hpp"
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

/// Some tokens' way through the experts.
class Layer {
 public:
  /// `args` holds only these tokens, and must outlive it.
  Layer(const MoeArgs& args, const Experts& experts, const Device& chip, std::int64_t expected_rows, Arena& arena,
        Stream stream)
      : args_(args),
        experts_(experts),
        chip_(chip),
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
    if (hidden_.columns > 0) run_grouped(gate_up(), stream_);
    run_grouped(down(), stream_);
    routing_.combine(results_, matrix_of(args_.out));
  }

  [[nodiscard]] LinearCall gate_up() const {
    LinearCall call = product(sorted_, experts_.gate_up, args_.gate_up_bias, hidden_);
    call.activation = args_.activation;
    call.gated = true;
    call.interleaved = args_.interleaved;
    return call;
  }

  [[nodiscard]] LinearCall down() const { return product({hidden_}, experts_.down, args_.down_bias, results_); }

 private:
  [[nodiscard]] int device() const { return args_.x.device; }

  [[nodiscard]] bool quantizes(const ScaledTensor& weight) const {
    if (weight.scaling == Scaling::none) return false;
    return args_.quantize_input.value_or(quantizes_by_default(chip_, weight.scaling, expected_rows_));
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
            .expected_rows = expected_rows_,
            .unsorted = routing_.unsorted_groups()};
  }

  const MoeArgs& args_;
  const Experts& experts_;
  const Device& chip_;
  std::int64_t expected_rows_;
  Stream stream_;
  Routing routing_;
  ScaledMatrix x_;
  ScaledMatrix sorted_;
  Matrix hidden_;
  Matrix results_;
};

/// How a call's tokens go through the experts, in slices of about one size.
struct Slicing {
  std::int64_t tokens;
  std::int64_t each;
  std::int64_t expected_rows;

  Slicing(const MoeArgs& args, const Experts& experts)
      : tokens(args.x.shape[0]),
        each(divide_up(tokens, divide_up(tokens, kMostPairs / columns_of(args.expert_ids)))),
        expected_rows(default_group_rows(Grouping::offsets, each * columns_of(args.expert_ids), experts.count())) {}

  [[nodiscard]] MoeArgs slice_from(MoeArgs args, std::int64_t first) const {
    for (Tensor* tensor : {&args.x, &args.expert_ids, &args.expert_weights, &args.out}) {
      *tensor = some_rows(*tensor, first, std::min(each, tokens - first));
    }
    return args;
  }
};

}  // namespace

std::array<LinearProblem, 2> problems_of(const MoeArgs& args, const Device& device) {
  const Experts experts = check_moe(args, Purpose::plan);
  const Slicing slicing(args, experts);
  const MoeArgs slice = slicing.slice_from(args, 0);
  Arena nowhere(nullptr);
  const Layer layer(slice, experts, device, slicing.expected_rows, nowhere, nullptr);
  return {problem_of(layer.gate_up()), problem_of(layer.down())};
}

}  // namespace ops

void moe(const MoeArgs& args, Stream stream) {
  const ops::Experts experts = ops::check_moe(args, ops::Purpose::run);
  if (ops::is_empty(args.out)) return;
  if (ops::is_empty(args.expert_ids) || experts.count() == 0) {
    ops::fill_with_zeros(args.out, stream);
    return;
  }

  const Device& chip = hardware::device_for(args.x.device, stream);
  const ops::Slicing slicing(args, experts);
  for (std::int64_t first = 0; first < slicing.tokens; first += slicing.each) {
    const MoeArgs slice = slicing.slice_from(args, first);
    ops::Arena measured(nullptr);
    [[maybe_unused]] const ops::Layer unplaced(slice, experts, chip, slicing.expected_rows, measured, stream);
    const planning::Scratch scratch(measured.used(), args.x.device, stream);
    ops::Arena arena(scratch.data());
    ops::Layer(slice, experts, chip, slicing.expected_rows, arena, stream).run();
  }
}

}  // namespace warpfit
