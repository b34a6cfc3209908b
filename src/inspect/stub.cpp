#include "inspect/stub.hpp"

#include <algorithm>
#include <array>

namespace warpfit::inspecting {

bool has_stub_message(Bytes data) {
  constexpr auto kMessages = std::to_array<std::string_view>({
      "without CUTE_ARCH_",                     // CuTe's instructions
      "_ENABLED is not defined",                // CuTe's clusters
      "instructions has not been enabled",      // CuTe's asynchronous copies
      "Arch conditional MMA instruction used",  // CUTLASS's GEMM kernels
      "%s not implemented",                     // CUTLASS_NOT_IMPLEMENTED
      "requires building with sm version",      // FlashAttention
      "but was built for sm",                   // xFormers' and PyTorch's attention
  });
  return std::ranges::any_of(kMessages, [data](std::string_view message) { return contains(data, message); });
}

std::vector<Kernel> mark_stubs(std::span<const Function> kernels, bool has_message) {
  const auto speakers = std::ranges::count_if(
      kernels, [](const Function& kernel) { return kernel.signs.asserts || kernel.signs.prints; });
  std::vector<Kernel> marked;
  for (const auto& [name, signs] : kernels) {
    const bool always_fails = signs.unconditional && (signs.asserts || signs.traps);
    // The message belongs to the module. CUTLASS prints it and then traps, with or without NDEBUG, and that tells its
    // kernel from a neighbour with an ordinary assert.
    const bool owns_message = signs.prints ? signs.traps || signs.unconditional : signs.asserts && speakers == 1;
    marked.push_back({std::string(name), always_fails || (has_message && owns_message)});
  }
  return marked;
}

}  // namespace warpfit::inspecting
