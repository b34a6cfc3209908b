#include "ops/linear/cublaslt_library.hpp"

#include <fmt/format.h>

#include <string>
#include <variant>
#include <vector>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

std::variant<CublasLt, hardware::Refusal> load() {
  // A library newer than the driver loads, and then cannot create a handle.
  std::vector<std::string> names{"libcublasLt.so.12"};
  if (hardware::driver_version() >= Version{13, 0}) names.insert(names.begin(), "libcublasLt.so.13");
  const auto found = hardware::Library::find(names);
  if (const auto* refusal = std::get_if<hardware::Refusal>(&found)) return *refusal;
  const auto& library = std::get<hardware::Library>(found);
  CublasLt table;
  WARPFIT_CUBLASLT_FUNCTIONS(WARPFIT_BIND_FUNCTION)
  return table;
}

}  // namespace

const CublasLt& cublaslt() {
  static const auto loaded = load();
  if (const auto* refusal = std::get_if<hardware::Refusal>(&loaded)) {
    throw Error(ErrorKind::unsupported, refusal->reason + " (`pip install nvidia-cublas` provides it)");
  }
  return std::get<CublasLt>(loaded);
}

cublasLtHandle_t cublaslt_handle(int ordinal) {
  // Never destroyed: destroying a handle synchronises, and at exit the driver may be gone.
  static auto* const handles = new hardware::OncePerKey<int, cublasLtHandle_t>;
  return handles->get(ordinal, [] {
    const hardware::RelaxedCapture relaxed;
    cublasLtHandle_t handle = nullptr;
    check(cublaslt().cublasLtCreate(&handle), "creating a handle");
    return handle;
  });
}

void check(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const bool refused = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
                       status == CUBLAS_STATUS_ARCH_MISMATCH;
  throw Error(refused ? ErrorKind::unsupported : ErrorKind::runtime,
              fmt::format("cuBLASLt failed while {}: {}", what, cublaslt().cublasLtGetStatusString(status)));
}

}  // namespace warpfit::ops
