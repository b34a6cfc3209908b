#include <nanobind/stl/filesystem.h>

#include <exception>

#include "bindings.hpp"
#include "hardware/library.hpp"
#include "warpfit/error.hpp"

namespace warpfit::python {
namespace {

PyObject* exception_for(ErrorKind kind) {
  if (kind == ErrorKind::bad_value) return PyExc_ValueError;
  return kind == ErrorKind::bad_type ? PyExc_TypeError : PyExc_RuntimeError;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyErr_SetString(exception_for(error.kind()), error.what());
  }
}

void define(nb::module_& module) {
  static_cast<void>(Torch::get());
  nb::register_exception_translator(translate);
  use_torch_allocator();
  module.attr("version") = WARPFIT_VERSION;
  module.def("add_library_folder", hardware::add_library_folder);
  bind_attention(module);
  bind_eager(module);
  bind_block_mask(module);
  bind_experts(module);
  bind_explain(module);
  bind_inspect(module);
  bind_linear(module);
  bind_norms(module);
  bind_plans(module);
  bind_report(module);
  bind_scope(module);
  bind_steps(module);
  bind_tally(module);
}

}  // namespace
}  // namespace warpfit::python

NB_MODULE(_core, module) { warpfit::python::define(module); }
