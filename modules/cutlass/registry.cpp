#include "registry.hpp"

#include <cuda.h>
#include <cutlass/version.h>
#include <dlfcn.h>

#include <string>
#include <utility>
#include <vector>

namespace warpfit::ops::cutlass_module {
namespace {

thread_local bool refused = false;

std::vector<Gemm>& gemms() {
  static auto* const all = new std::vector<Gemm>;  // Never destroyed: other threads may still call at exit.
  return *all;
}

}  // namespace

bool add(const Gemm& gemm) {
  gemms().push_back(gemm);
  return true;
}

bool take_refusal() { return std::exchange(refused, false); }

extern "C" [[gnu::visibility("default")]] const Contents* warpfit_cutlass_contents() {
  static const auto* const version =
      new std::string(std::to_string(CUTLASS_MAJOR) + "." + std::to_string(CUTLASS_MINOR));
  static const Contents kContents{kInterface,       CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10,
                                  version->c_str(), gemms().data(),      gemms().size()};
  return &kContents;
}

/// Stands in for the driver's, so that the module also loads where there is none, as `explain` needs.
extern "C" CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                           const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                           const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                           CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                           CUtensorMapFloatOOBfill fill) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      driver == nullptr ? nullptr : dlsym(driver, "cuTensorMapEncodeTiled"));
  refused |= encode == nullptr || encode(map, type, rank, data, shape, strides, box, steps, interleave, swizzle,
                                         promotion, fill) != CUDA_SUCCESS;
  return CUDA_SUCCESS;  // Otherwise CUTLASS would print.
}

}  // namespace warpfit::ops::cutlass_module
