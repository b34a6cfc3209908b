#include "warpfit/rotary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ops/checks.hpp"
#include "ops/refusals.hpp"
#include "ops/rotary/problem.hpp"
#include "ops/views.hpp"
#include "warpfit/error.hpp"

namespace warpfit {
namespace ops {
namespace {

using kernels::RotaryView;
using kernels::u32;

Shape tokens_of(const Tensor& x) { return shape_of(x).first(x.rank - 2); }
std::int64_t heads_of(const Tensor& x) { return x.shape[x.rank - 2]; }

bool broadcasts(Shape shape, Shape to) {
  return shape.size() <= to.size() && std::ranges::equal(shape, to.last(shape.size()), [](auto size, auto wanted) {
           return size == wanted || size == 1;
         });
}

void check_heads(Checker& checker, std::string_view name, const Tensor& x, std::string_view out_name,
                 const Tensor& out) {
  const bool in_place = x.rank <= kMaxRank && is_same_view(x, out);
  checker.add_floats(name, x, in_place ? Access::write : Access::read);
  if (x.rank < 2) refuse_shape(name, x, "[.., heads, D]");
  if (in_place) return;
  checker.add_floats(out_name, out, Access::write, shape_of(x));
  require_same_dtype(out_name, out.dtype, name, x.dtype);
}

void check_angles(Checker& checker, const RotaryArgs& args) {
  const Tensor& cos = args.cos;
  const Shape tokens = tokens_of(args.x);
  checker.add_floats("cos", cos, Access::read);
  checker.add_floats("sin", args.sin, Access::read, shape_of(cos));
  require_same_dtype("sin", args.sin.dtype, "cos", cos.dtype);
  if (2 * columns_of(cos) > columns_of(args.x)) {
    refuse_shape("cos", cos,
                 fmt::format("an angle for each pair, so at most {} along its last axis", columns_of(args.x) / 2));
  }
  const auto over_tokens = [&] { return fmt::format("over {}, the axes of x before its heads", in_words(tokens)); };
  if (!args.positions) {
    if (!broadcasts(shape_of(cos).first(cos.rank - 1), tokens)) {
      refuse_shape("cos", cos, "[.., R/2] that broadcasts " + over_tokens());
    }
    return;
  }
  const Tensor& positions = *args.positions;
  require_indices("positions", positions);
  checker.add("positions", positions, Access::read, 0);
  if (!broadcasts(shape_of(positions), tokens))
    refuse_shape("positions", positions, "one that broadcasts " + over_tokens());
  if (cos.rank != 2 || (cos.shape[0] == 0 && std::ranges::count(tokens, 0) == 0)) {
    refuse_shape("cos", cos, "a table [P, R/2] with a row for each position");
  }
}

void check(const RotaryArgs& args) {
  Checker checker(Purpose::run);
  check_heads(checker, "x", args.x, "out", args.out);
  if (args.k.has_value() != args.k_out.has_value()) {
    throw Error(ErrorKind::bad_value, "only one of k and k_out is given; expected both or neither");
  }
  if (args.k) {
    check_heads(checker, "k", *args.k, "k_out", *args.k_out);
    require_same_dtype("k", args.k->dtype, "x", args.x.dtype);
    if (!std::ranges::equal(tokens_of(*args.k), tokens_of(args.x)) || columns_of(*args.k) != columns_of(args.x)) {
      refuse_shape("k", *args.k, fmt::format("that of x, {}, but for the heads", in_words(shape_of(args.x))));
    }
  }
  if ((heads_of(args.x) + (args.k ? heads_of(*args.k) : 0)) * columns_of(args.x) > kLargestSize) {
    refuse_shape("x", args.x, fmt::format("at most {} values for each token", kLargestSize));
  }
  check_angles(checker, args);
  checker.check_overlaps();
}

/// A tensor, and its first `axes` that stand for the last of those that count tokens.
struct Operand {
  RotaryView* view;
  const Tensor* tensor;
  int axes;

  [[nodiscard]] std::int64_t stride_along(int axis_from_last) const {
    const int axis = axes - 1 - axis_from_last;
    return axis >= 0 && tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
  }
};

/// Joins the axes that continue each other in every operand, because each costs a thread a division.
void fold_axes(kernels::RotaryParams& params, Shape tokens, std::span<const Operand> operands) {
  std::array<std::int64_t, kernels::kRotaryAxes> sizes{};
  for (int from_last = 0; from_last < std::ssize(tokens); ++from_last) {
    const std::int64_t size = tokens[tokens.size() - 1 - from_last];
    if (size <= 1) continue;
    const int inner = params.axes - 1;
    if (inner >= 0 && std::ranges::all_of(operands, [&](const Operand& it) {
          return it.stride_along(from_last) == it.view->token_strides[inner] * sizes[inner];
        })) {
      sizes[inner] *= size;
      continue;
    }
    for (const Operand& it : operands) it.view->token_strides[params.axes] = it.stride_along(from_last);
    sizes[params.axes++] = size;
  }
  for (int axis = 0; axis < params.axes; ++axis) params.sizes[axis] = kernels::Divisor::of(sizes[axis]);
}

}  // namespace

RotaryCall call_of(const RotaryArgs& args) {
  const bool in_place = args.x.data == args.out.data && (!args.k || args.k->data == args.k_out->data);
  const auto pairs = static_cast<u32>(columns_of(args.cos));
  RotaryCall call{{.form = {type_of(args.x.dtype), type_of(args.cos.dtype), args.interleaved},
                   .wide_positions = args.positions && args.positions->dtype == DType::int64,
                   .pairs = pairs,
                   .columns = in_place ? 2 * pairs : static_cast<u32>(columns_of(args.x)),
                   .sine_sign = args.inverse ? -1.0F : 1.0F,
                   .last_position = args.positions ? static_cast<u32>(args.cos.shape[0] - 1) : 0},
                  1,
                  args.x.device};
  kernels::RotaryParams& params = call.params;
  std::array<Operand, 7> operands{};
  std::size_t count = 0;
  // `inner` axes follow those of the tokens.
  const auto add = [&](RotaryView& view, const Tensor& tensor, int inner) {
    view = {tensor.data, inner == 2 ? tensor.strides[tensor.rank - 2] : 0,
            inner > 0 ? tensor.strides[tensor.rank - 1] : 0};
    operands[count++] = {&view, &tensor, tensor.rank - inner};
  };
  const auto add_part = [&](kernels::RotaryPart& part, const Tensor& x, const Tensor& out) {
    add(part.x, x, 2);
    add(part.out, out, 2);
    part.heads = static_cast<u32>(heads_of(x));
  };
  add_part(params.parts[0], args.x, args.out);
  if (args.k) add_part(params.parts[1], *args.k, *args.k_out);
  add(params.cos, args.cos, args.positions ? 2 : 1);
  add(params.sin, args.sin, args.positions ? 2 : 1);
  if (args.positions) add(params.positions, *args.positions, 0);
  for (const std::int64_t size : tokens_of(args.x)) call.tokens *= size;
  fold_axes(params, tokens_of(args.x), std::span(operands).first(count));
  return call;
}

}  // namespace ops

void rotary(const RotaryArgs& args, Stream stream) {
  ops::check(args);
  ops::run_rotary(args, stream);
}

}  // namespace warpfit
