#pragma once

#include <optional>
#include <string_view>

#include "ops/linear/describe.hpp"
#include "torch.hpp"

namespace warpfit::python {

/// The core is called with the GIL released, so that no thread holds it while waiting for one of the core's locks: the
/// thread that has the lock may need the GIL for its workspace.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Inside `tune()`, freezes plans if torch is in its deterministic mode now.
void follow_deterministic_mode();

/// What a call would be planned for now: with the thread's rehearsal, and its current stream's share of the SMs.
[[nodiscard]] const Device& device_for_call(int ordinal);

/// Runs `operation(stream)` on torch's current stream of `device`, with the GIL released.
template <class Operation>
void launch(int device, const Operation& operation) {
  Stream stream = Torch::get().current_stream(device);
  follow_deterministic_mode();
  const nb::gil_scoped_release released;
  operation(stream);
}

using ActivationName = std::optional<std::string_view>;

[[nodiscard]] inline Activation activation_of(ActivationName name) {
  return name ? ops::activation_named(*name) : Activation::none;
}

void use_torch_allocator();
void bind_attention(nb::module_& module);
void bind_eager(nb::module_& module);
void bind_block_mask(nb::module_& module);
void bind_experts(nb::module_& module);
void bind_explain(nb::module_& module);
void bind_inspect(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_norms(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_report(nb::module_& module);
void bind_scope(nb::module_& module);
void bind_steps(nb::module_& module);
void bind_tally(nb::module_& module);

}  // namespace warpfit::python
