#include "ops/linear/describe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "ops/linear/grouped_arguments.hpp"
#include "ops/matrix.hpp"
#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

template <class Value>
struct Name {
  std::string_view text;
  Value value;
};

constexpr auto kDTypes = std::to_array<Name<DType>>({
    {"fp16", DType::fp16},
    {"f16", DType::fp16},
    {"float16", DType::fp16},
    {"half", DType::fp16},
    {"bf16", DType::bf16},
    {"bfloat16", DType::bf16},
    {"fp32", DType::fp32},
    {"f32", DType::fp32},
    {"float32", DType::fp32},
    {"float", DType::fp32},
});

constexpr auto kFormats = std::to_array<Name<Format>>({
    {"fp8", Format::fp8},
    {"e4m3", Format::fp8},
    {"fp8_e4m3", Format::fp8},
    {"float8_e4m3fn", Format::fp8},
    {"mxfp8", Format::mxfp8},
    {"mxfp4", Format::mxfp4},
    {"nvfp4", Format::nvfp4},
});

constexpr auto kActivations = std::to_array<Name<Activation>>({
    {"gelu", Activation::gelu},
    {"gelu_tanh", Activation::gelu_tanh},
    {"silu", Activation::silu},
    {"relu", Activation::relu},
    {"clamped_swiglu", Activation::clamped_swiglu},
    {"none", Activation::none},
    {"gelu_new", Activation::gelu_tanh},
    {"gelu_pytorch_tanh", Activation::gelu_tanh},
    {"swish", Activation::silu},
});

template <class Value>
Value look_up(std::span<const Name<Value>> names, std::string_view name, std::string_view argument,
              std::string_view expected) {
  // Python passes an activation's name on every call, so the exact spelling is tried first.
  auto found = std::ranges::find(names, name, &Name<Value>::text);
  if (found == names.end()) {
    found = std::ranges::find(names, folded(name), [](const Name<Value>& known) { return folded(known.text); });
  }
  if (found == names.end()) {
    throw Error(ErrorKind::bad_value, fmt::format("{} is '{:.40}'; expected {}", argument, name, expected));
  }
  return found->value;
}

/// The first name in a table is the usual one.
template <class Value>
std::string_view usual_name(std::span<const Name<Value>> names, Value value) {
  return std::ranges::find(names, value, &Name<Value>::value)->text;
}

/// Row-major, of rank 2 or 3, with `like`'s leading axis.
Tensor resized(const Tensor& like, DType dtype, std::int64_t rows, std::int64_t columns) {
  if (like.rank == 2) return Tensor::contiguous(nullptr, dtype, {rows, columns}, like.device);
  return Tensor::contiguous(nullptr, dtype, {like.shape[0], rows, columns}, like.device);
}

}  // namespace

void check_size(std::string_view name, std::int64_t size, std::int64_t most) {
  if (size < 1 || size > most) {
    throw Error(ErrorKind::bad_value, fmt::format("{} is {}; expected 1 to {}", name, size, most));
  }
}

DType dtype_named(std::string_view name) {
  return look_up<DType>(kDTypes, name, "dtype", "fp16, bf16 or fp32 (FP8 weights are a format)");
}

Format format_named(std::string_view name) {
  return look_up<Format>(kFormats, name, "format", "fp8, mxfp8, mxfp4 or nvfp4");
}

Activation activation_named(std::string_view name) {
  return look_up<Activation>(kActivations, name, "activation", "gelu, gelu_tanh, silu, relu or clamped_swiglu");
}

std::string in_words(const LinearShape& shape) {
  std::string words = fmt::format("{} x {} x {}, {}", shape.m, shape.n, shape.k, name_of(shape.dtype));
  if (shape.format) words += fmt::format(", {} weights", usual_name<Format>(kFormats, *shape.format));
  if (shape.bias) words += ", bias";
  if (shape.activation != Activation::none) {
    words += fmt::format(", {}", usual_name<Activation>(kActivations, shape.activation));
  }
  if (shape.gated) words += ", gated";
  if (shape.residual) words += ", residual";
  return words;
}

std::string in_words(const GroupedShape& shape) {
  std::string words =
      fmt::format("{} {}groups, {}", shape.groups, shape.masked ? "masked " : "", in_words(shape.product));
  if (shape.interleaved) words += ", interleaved";
  if (shape.expected_rows) words += fmt::format(", about {} rows each", *shape.expected_rows);
  return words;
}

Operand weight_like(const Tensor& plain, std::optional<Format> format) {
  if (!format) return plain;
  const FormatParts parts = parts_of(*format);
  const std::int64_t n = plain.shape[plain.rank - 2];
  const std::int64_t k = columns_of(plain);
  if (k % values_per_element(parts.values) != 0) {
    throw Error(ErrorKind::bad_value,
                fmt::format("a weight has {} columns; expected an even number for {}", k, parts.name));
  }
  Quantized weight{.data = resized(plain, parts.values, n, k / values_per_element(parts.values)),
                   .scales = resized(plain, parts.scales, *format == Format::fp8 ? divide_up(n, kScaleBlock) : n,
                                     divide_up(k, block_columns(parts.scaling))),
                   .format = *format};
  if (*format == Format::nvfp4) weight.global_scale = resized(plain, DType::fp32, 1, 1);
  return weight;
}

LinearArgs args_for(const LinearShape& shape, int device) {
  check_size("m", shape.m);
  check_size("n", shape.n);
  check_size("k", shape.k);
  const auto matrix = [&](DType dtype, std::int64_t rows, std::int64_t columns) {
    return Tensor::contiguous(nullptr, dtype, {rows, columns}, device);
  };

  LinearArgs args{.x = matrix(shape.dtype, shape.m, shape.k),
                  .weight = weight_like(matrix(shape.dtype, shape.n, shape.k), shape.format),
                  .out = matrix(shape.dtype, shape.m, shape.gated ? shape.n / 2 : shape.n),
                  .activation = shape.activation,
                  .gated = shape.gated,
                  .quantize_input = shape.quantize_input};
  if (shape.bias) args.bias = Tensor::contiguous(nullptr, shape.dtype, {shape.n}, device);
  if (shape.residual) args.residual = args.out;
  return args;
}

GroupedLinearArgs args_for(const GroupedShape& shape, int device) {
  const LinearShape& product = shape.product;
  const LinearArgs one = args_for(product, device);
  check_size("groups", shape.groups, kMostGroups);
  const auto each = [&](std::int64_t rows, std::int64_t columns) {
    return Tensor::contiguous(nullptr, product.dtype, {shape.groups, rows, columns}, device);
  };
  GroupedLinearArgs args{.x = shape.masked ? each(product.m, product.k) : one.x,
                         .weight = weight_like(each(product.n, product.k), product.format),
                         .out = shape.masked ? each(product.m, columns_of(one.out)) : one.out,
                         .groups = {.expected_rows = shape.expected_rows},
                         .activation = product.activation,
                         .gated = product.gated,
                         .interleaved = shape.interleaved,
                         .quantize_input = product.quantize_input};
  (shape.masked ? args.groups.counts : args.groups.offsets) =
      Tensor::contiguous(nullptr, DType::int32, {shape.groups}, device);
  if (product.bias) args.bias = Tensor::contiguous(nullptr, product.dtype, {shape.groups, product.n}, device);
  return args;
}

Explanation explain(const GroupedShape& shape, const Machines& machines) {
  const GroupedLinearArgs args = args_for(shape);
  return explain_on(machines, in_words(shape), [&](const Device& device, const Toolchain& toolchain) {
    return plan(args, device, toolchain).decision();
  });
}

Explanation explain(const LinearShape& shape, const Machines& machines) {
  const LinearArgs args = args_for(shape);
  return explain_on(machines, in_words(shape), [&](const Device& device, const Toolchain& toolchain) {
    return plan(args, device, toolchain).decision();
  });
}

}  // namespace warpfit::ops
