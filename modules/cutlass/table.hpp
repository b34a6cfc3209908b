#pragma once

#include "gemm.hpp"

namespace warpfit::ops::cutlass_module {
namespace {

/// The arrays through which CUTLASS finds each of its groups: ours, times the parts of K. They start the workspace.
struct Table {
  CUTLASS_HOST_DEVICE Table(const kernels::StagedProduct& product, void* workspace)
      : count(kernels::spans_of(product) * product.parts), end(reinterpret_cast<std::uintptr_t>(workspace)) {
    take(sizes, operands.ptr_A, operands.dA, operands.ptr_SFA, operands.layout_SFA, operands.ptr_B, operands.dB,
         operands.ptr_SFB, operands.layout_SFB, outs, out_strides, factors);
  }

  int count;
  std::uintptr_t end;
  Sizes* sizes = nullptr;
  Mainloop::Arguments operands{};
  Out** outs = nullptr;
  Kernel::StrideD out_strides = nullptr;
  const float** factors = nullptr;

 private:
  template <class... Entry>
  CUTLASS_HOST_DEVICE void take(Entry*&... arrays) {
    constexpr std::size_t kAlignment = 256;  // CUTLASS's tensor maps follow.
    ((arrays = reinterpret_cast<Entry*>(end), end += kernels::ceil_div(count * sizeof(Entry), kAlignment) * kAlignment),
     ...);
  }
};

}  // namespace
}  // namespace warpfit::ops::cutlass_module
