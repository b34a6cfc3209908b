#include "views.hpp"

#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "ops/linear/describe.hpp"
#include "ops/row_slices.hpp"
#include "warpfit/error.hpp"

namespace warpfit::python {
namespace {

std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

std::optional<DType> dtype_of(DLDataType type) {
  if (type.lanes != 1) return std::nullopt;
  if (type.code == kDLBfloat) return DType::bf16;
  if (type.code == kDLFloat && type.bits == 16) return DType::fp16;
  if (type.code == kDLFloat && type.bits == 32) return DType::fp32;
  if (type.code == kDLFloat8_e4m3fn) return DType::e4m3;
  if (type.code == kDLFloat8_e8m0fnu) return DType::e8m0;
  if (type.code == kDLInt && type.bits == 32) return DType::int32;
  if (type.code == kDLInt && type.bits == 64) return DType::int64;
  if (type.code == kDLUInt && type.bits == 8) return DType::e2m1x2;
  if (type.code == kDLBool) return DType::boolean;
  return std::nullopt;
}

bool is_among(DType dtype, Kinds kinds) {
  return dtype < DType::int32 || kinds == (dtype == DType::e2m1x2 ? Kinds::quantized : Kinds::all);
}

bool lacks_memory(const Tensor& view) {
  return view.data == nullptr && std::count(view.shape.begin(), view.shape.begin() + view.rank, 0) == 0;
}

/// The quick route, which gives no reason when it fails.
std::optional<Tensor> view_through_exchange(const DLPackExchangeAPI& exchange, nb::handle tensor) {
  DLTensor source{.device = {.device_type = kDLCPU}};
  if (exchange.dltensor_from_py_object_no_sync(tensor.ptr(), &source) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = dtype_of(source.dtype);
  const bool on_gpu = source.device.device_type == kDLCUDA;
  if (!dtype || source.ndim > kMaxRank || (!on_gpu && source.device.device_type != kDLCPU)) return std::nullopt;
  Tensor view{.data = static_cast<std::byte*>(source.data) + source.byte_offset,
              .dtype = *dtype,
              .device = on_gpu ? source.device.device_id : kHost,
              .rank = source.ndim};
  std::copy_n(source.shape, source.ndim, view.shape.begin());
  std::copy_n(source.strides, source.ndim, view.strides.begin());
  if (lacks_memory(view)) return std::nullopt;
  return view;
}

/// The route for every torch, which also explains what the quick one refused.
Tensor view_through_attributes(nb::handle tensor, std::string_view name, Kinds kinds) {
  const auto refuse = [&](ErrorKind kind, std::string_view problem, std::string_view expected) {
    return Error(kind, fmt::format("{} {}; expected {}", name, problem, expected));
  };
  if (nb::cast<bool>(tensor.attr("is_nested"))) throw refuse(ErrorKind::bad_type, "is a nested tensor", "a dense one");
  if (const std::string layout = text_of(tensor.attr("layout")); layout != "torch.strided") {
    throw refuse(ErrorKind::bad_type, "has layout " + layout, "a dense tensor");
  }
  const std::optional<DType> dtype = Torch::get().dtype_of(tensor.attr("dtype"));
  if (!dtype || !is_among(*dtype, kinds)) {
    throw refuse(ErrorKind::bad_type, "has dtype " + text_of(tensor.attr("dtype")),
                 kinds == Kinds::all ? "float16, bfloat16, float32, int32, int64 or bool"
                                     : "float16, bfloat16 or float32 (float8_e4m3fn for quantised data)");
  }
  const bool on_gpu = nb::cast<bool>(tensor.attr("is_cuda"));
  if (!on_gpu && !nb::cast<bool>(tensor.attr("is_cpu"))) {
    throw refuse(ErrorKind::bad_value, "is on device " + text_of(tensor.attr("device")), "cpu or cuda");
  }
  const auto shape = nb::borrow<nb::tuple>(tensor.attr("shape"));
  if (shape.size() > kMaxRank) {
    throw refuse(ErrorKind::bad_value, fmt::format("has {} axes", shape.size()), fmt::format("at most {}", kMaxRank));
  }
  Tensor view{.data = PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr()),
              .dtype = *dtype,
              .device = on_gpu ? nb::cast<int>(tensor.attr("get_device")()) : kHost,
              .rank = static_cast<int>(shape.size())};
  const auto strides = nb::borrow<nb::tuple>(tensor.attr("stride")());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    view.shape[axis] = nb::cast<std::int64_t>(shape[axis]);
    view.strides[axis] = nb::cast<std::int64_t>(strides[axis]);
  }
  if (lacks_memory(view)) throw refuse(ErrorKind::bad_value, "has no storage", "a tensor that holds its values");
  return view;
}

nb::handle item_of(nb::handle tuple, Py_ssize_t index) {
  const nb::handle item = PyTuple_GetItem(tuple.ptr(), index);
  if (!item) throw nb::python_error();
  return item;
}

}  // namespace

Tensor view_of(nb::handle tensor, std::string_view name, Kinds kinds) {
  const Torch& torch = Torch::get();
  if (!torch.is_tensor(tensor)) {
    throw Error(ErrorKind::bad_type, fmt::format("{} is a {}; expected a tensor", name, nb::inst_name(tensor).c_str()));
  }
  if (torch.exchange() != nullptr) {
    const std::optional<Tensor> view = view_through_exchange(*torch.exchange(), tensor);
    if (view && is_among(view->dtype, kinds)) return *view;
  }
  return view_through_attributes(tensor, name, kinds);
}

std::optional<Tensor> optional_view_of(nb::handle tensor, std::string_view name) {
  if (tensor.is_none()) return std::nullopt;
  return view_of(tensor, name);
}

std::optional<Tensor> try_view_of(nb::handle tensor, Kinds kinds) {
  try {
    return view_of(tensor, "", kinds);
  } catch (const Error&) {
    return std::nullopt;
  }
}

NewGradient::NewGradient(nb::handle dtype, std::span<const std::int64_t> shape, int device) {
  if (dtype.is_none()) return;
  const std::optional<DType> known = Torch::get().dtype_of(dtype);
  if (!known) throw Error(ErrorKind::bad_type, "a gradient of dtype " + text_of(dtype) + " is wanted; expected floats");
  tensor = Torch::get().empty(shape, *known, device);
  view = view_of(tensor, "a gradient");
}

ScalingParts::ScalingParts(nb::handle tuple)
    : scales(item_of(tuple, 0)),
      global_scale(item_of(tuple, 1)),
      format(ops::format_named(nb::cast<std::string_view>(item_of(tuple, 2)))) {}

Tensor Inputs::keep(nb::object copy, DType dtype) {
  return view_of(copies_.emplace_back(std::move(copy)), "a copy",
                 dtype == DType::e2m1x2 ? Kinds::quantized : Kinds::all);
}

Tensor Inputs::readable(nb::handle tensor, const Tensor& view) {
  // A safetensors file with an unpadded header is mapped with its elements at any address.
  const bool is_aligned = (std::bit_cast<std::uintptr_t>(view.data) & (size_of(view.dtype) - 1)) == 0;
  return is_aligned && !Torch::get().is_negated_view(tensor) ? view : keep(tensor.attr("clone")(), view.dtype);
}

Tensor Inputs::admit(nb::handle tensor, const Tensor& view) {
  // The core launches once for each slice of axes that do not fold into rows, so one copy is cheaper.
  if (view.rank <= strided_rank_ || ops::flattened(view)) return readable(tensor, view);
  return keep(tensor.attr("resolve_neg")().attr("contiguous")(), view.dtype);
}

Tensor Inputs::read(nb::handle tensor, std::string_view name, Kinds kinds) {
  return admit(tensor, view_of(tensor, name, kinds));
}

Tensor Inputs::read_strided(nb::handle tensor, std::string_view name, Kinds kinds) {
  return readable(tensor, view_of(tensor, name, kinds));
}

std::optional<Tensor> Inputs::read_optional(nb::handle tensor, std::string_view name, Kinds kinds) {
  if (tensor.is_none()) return std::nullopt;
  return read(tensor, name, kinds);
}

Operand Inputs::read_operand(nb::handle values, nb::handle scaling, std::string_view name) {
  if (scaling.is_none()) return read(values, name);
  const ScalingParts parts(scaling);
  return Quantized{.data = read(values, name, Kinds::quantized),
                   .scales = read(parts.scales, "scales"),
                   .format = parts.format,
                   .global_scale = read_optional(parts.global_scale, "global_scale")};
}

}  // namespace warpfit::python
