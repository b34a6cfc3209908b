#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>

#include "warpfit/tensor.hpp"

struct DLPackExchangeAPI;

namespace warpfit::python {

namespace nb = nanobind;

/// What the extension asks of PyTorch, through Python objects, so that it links no libtorch. All of it needs the GIL.
class Torch {
 public:
  /// Imports torch. The module calls it first, while it loads.
  [[nodiscard]] static const Torch& get();

  [[nodiscard]] bool is_tensor(nb::handle object) const;
  /// A `Tensor` or `Parameter`, and not a subclass that may give operations another meaning.
  [[nodiscard]] bool is_ordinary_tensor(nb::handle object) const;
  [[nodiscard]] bool requires_grad(nb::handle tensor) const;
  /// Whether the tensor's values are the negation of its memory.
  [[nodiscard]] bool is_negated_view(nb::handle tensor) const;
  /// Of a `torch.dtype`.
  [[nodiscard]] std::optional<DType> dtype_of(nb::handle dtype) const;

  [[nodiscard]] bool grad_enabled() const;
  [[nodiscard]] bool deterministic() const;
  /// Empty when autocast is off for that device.
  [[nodiscard]] std::optional<DType> autocast_dtype(int device) const;
  /// Whether a mode, transform or tracer on this thread must see each operation.
  [[nodiscard]] bool intercepts_operations() const;

  /// While it lives, reading a tensor's attributes skips the mode behind `torch.set_default_device`, which is slow.
  class WithoutModes {
   public:
    WithoutModes();
    ~WithoutModes();
    WithoutModes(const WithoutModes&) = delete;
    WithoutModes(WithoutModes&&) = delete;
    WithoutModes& operator=(const WithoutModes&) = delete;
    WithoutModes& operator=(WithoutModes&&) = delete;

   private:
    nb::object guard_;
  };

  /// Null before torch 2.10.
  [[nodiscard]] const DLPackExchangeAPI* exchange() const { return exchange_; }
  [[nodiscard]] Stream current_stream(int device) const;
  /// A dense, uninitialised tensor from torch's allocator.
  [[nodiscard]] nb::object empty(std::span<const std::int64_t> shape, DType dtype, int device) const;
  [[nodiscard]] nb::object empty_strided(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides,
                                         DType dtype, int device) const;

 private:
  Torch();
  /// The mode that only gives new tensors a default device does not count.
  [[nodiscard]] bool has_function_mode() const;

  nb::module_ torch_ = nb::module_::import_("torch");
  nb::object internals_ = torch_.attr("_C");
  nb::object tensor_type_ = torch_.attr("Tensor");
  nb::object parameter_type_ = torch_.attr("nn").attr("Parameter");
  nb::object is_neg_ = tensor_type_.attr("is_neg");
  nb::object grad_enabled_ = torch_.attr("is_grad_enabled");
  nb::object deterministic_ = internals_.attr("_get_deterministic_algorithms");
  nb::object any_autocast_enabled_ = internals_.attr("_is_any_autocast_enabled");
  nb::object autocast_enabled_ = torch_.attr("is_autocast_enabled");
  nb::object autocast_dtype_ = torch_.attr("get_autocast_dtype");
  nb::object dispatch_modes_ = internals_.attr("_len_torch_dispatch_stack");
  nb::object function_mode_enabled_ = internals_.attr("_is_torch_function_mode_enabled");
  nb::object function_modes_ = internals_.attr("_len_torch_function_stack");
  nb::object function_mode_at_ = internals_.attr("_get_function_stack_at");
  nb::object default_device_mode_ = nb::module_::import_("torch.utils._device").attr("DeviceContext");
  nb::object without_modes_ = internals_.attr("DisableTorchFunction");
  nb::object transforms_active_ = internals_.attr("_are_functorch_transforms_active");
  nb::object tracing_ = internals_.attr("_is_tracing");
  nb::object forward_ad_ = torch_.attr("autograd").attr("forward_ad");
  // Inductor's generated code allocates with these, which skip the dispatcher.
  nb::object empty_on_host_ = internals_.attr("_dynamo").attr("guards").attr("_empty_strided_cpu");
  nb::object empty_on_current_gpu_ = internals_.attr("_dynamo").attr("guards").attr("_empty_strided_cuda");
  nb::object current_gpu_ = nb::getattr(internals_, "_cuda_getDevice", nb::none());
  nb::object requires_grad_name_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
  nb::object dual_level_name_ = nb::steal(PyUnicode_InternFromString("_current_level"));
  nb::tuple dtypes_;  ///< In `DType`'s order; None for one that this torch lacks.
  const DLPackExchangeAPI* exchange_ = nullptr;
};

}  // namespace warpfit::python
