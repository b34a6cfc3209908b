#pragma once

#include "ops/linear/cutlass/interface.hpp"

namespace warpfit::ops::cutlass_module {

/// Each kernel's unit calls this while the module loads.
bool add(const Gemm& gemm);

/// Whether the driver has refused one of this thread's tensor maps since it last asked. CUTLASS does not pass that on.
[[nodiscard]] bool take_refusal();

}  // namespace warpfit::ops::cutlass_module
