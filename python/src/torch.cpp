#include "torch.hpp"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace warpfit::python {
namespace {

bool is_true(nb::handle answer) { return answer.ptr() == Py_True; }

nb::object tuple_of(std::span<const std::int64_t> values) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(values)));
  if (!tuple.is_valid()) throw nb::python_error();
  Py_ssize_t index = 0;
  for (const std::int64_t value : values) PyTuple_SetItem(tuple.ptr(), index++, nb::int_(value).release().ptr());
  return tuple;
}

const DLPackExchangeAPI* exchange_of(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  const bool usable =
      api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

}  // namespace

Torch::Torch()
    : dtypes_(nb::make_tuple(torch_.attr("float32"), torch_.attr("float16"), torch_.attr("bfloat16"),
                             torch_.attr("float8_e4m3fn"), nb::getattr(torch_, "float8_e8m0fnu", nb::none()),
                             torch_.attr("int32"), torch_.attr("int64"), torch_.attr("bool"), torch_.attr("uint8"))),
      exchange_(exchange_of(tensor_type_)) {}

const Torch& Torch::get() {
  // Never destroyed: static destructors run after the interpreter has gone.
  static const Torch* const torch = new Torch();
  return *torch;
}

bool Torch::is_tensor(nb::handle object) const {
  return is_ordinary_tensor(object) || nb::isinstance(object, tensor_type_);
}

bool Torch::is_ordinary_tensor(nb::handle object) const {
  return object.type().is(tensor_type_) || object.type().is(parameter_type_);
}

bool Torch::requires_grad(nb::handle tensor) const { return is_true(nb::getattr(tensor, requires_grad_name_)); }

bool Torch::is_negated_view(nb::handle tensor) const { return is_true(is_neg_(tensor)); }

std::optional<DType> Torch::dtype_of(nb::handle dtype) const {
  for (std::size_t index = 0; index < dtypes_.size(); ++index) {
    if (dtype.is(dtypes_[index])) return static_cast<DType>(index);
  }
  return std::nullopt;
}

bool Torch::grad_enabled() const { return is_true(grad_enabled_()); }

bool Torch::deterministic() const { return is_true(deterministic_()); }

std::optional<DType> Torch::autocast_dtype(int device) const {
  if (!is_true(any_autocast_enabled_())) return std::nullopt;
  const nb::str device_type(device == kHost ? "cpu" : "cuda");
  return is_true(autocast_enabled_(device_type)) ? dtype_of(autocast_dtype_(device_type)) : std::nullopt;
}

bool Torch::has_function_mode() const {
  if (!is_true(function_mode_enabled_())) return false;
  for (int place = nb::cast<int>(function_modes_()); place-- > 0;) {
    if (!function_mode_at_(place).type().is(default_device_mode_)) return true;
  }
  return false;
}

Torch::WithoutModes::WithoutModes() {
  if (!is_true(get().function_mode_enabled_())) return;
  guard_ = get().without_modes_();
  guard_.attr("__enter__")();
}

Torch::WithoutModes::~WithoutModes() {
  if (guard_.is_valid()) Py_DecRef(PyObject_CallMethod(guard_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
}

bool Torch::intercepts_operations() const {
  return nb::cast<int>(dispatch_modes_()) > 0 || has_function_mode() || is_true(transforms_active_()) ||
         is_true(tracing_()) || nb::cast<int>(nb::getattr(forward_ad_, dual_level_name_)) >= 0;
}

Stream Torch::current_stream(int device) const {
  if (device == kHost) return nullptr;
  void* stream = nullptr;
  if (exchange_ != nullptr) {
    if (exchange_->current_work_stream(kDLCUDA, device, &stream) != 0) throw nb::python_error();
  } else {
    stream = PyLong_AsVoidPtr(internals_.attr("_cuda_getCurrentRawStream")(device).ptr());
  }
  return static_cast<Stream>(stream);
}

nb::object Torch::empty(std::span<const std::int64_t> shape, DType dtype, int device) const {
  std::array<std::int64_t, kMaxRank> strides{};
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return empty_strided(shape, std::span(strides).first(shape.size()), dtype, device);
}

nb::object Torch::empty_strided(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides, DType dtype,
                                int device) const {
  const nb::handle torch_dtype = dtypes_[static_cast<std::size_t>(dtype)];
  if (device != kHost && nb::cast<int>(current_gpu_()) != device) {
    return torch_.attr("empty_strided")(tuple_of(shape), tuple_of(strides), nb::arg("dtype") = torch_dtype,
                                        nb::arg("device") = torch_.attr("device")("cuda", device));
  }
  const nb::object& allocate = device == kHost ? empty_on_host_ : empty_on_current_gpu_;
  return allocate(tuple_of(shape), tuple_of(strides), torch_dtype);
}

}  // namespace warpfit::python
