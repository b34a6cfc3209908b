#pragma once

#include <span>
#include <vector>

#include "inspect/image.hpp"

// What counts as a stub, whether the signs come from machine code or from PTX.
namespace warpfit::inspecting {

/// What a kernel's code contains.
struct Signs {
  bool asserts = false;
  bool prints = false;
  bool traps = false;
  bool unconditional = false;  ///< Every thread does all of these.
};

struct Function {
  std::string_view name;
  Signs signs;
};

/// Whether a module's constant data has a message that libraries compile in place of code for another architecture.
[[nodiscard]] bool has_stub_message(Bytes data);

/// Takes all the kernels of one image.
[[nodiscard]] std::vector<Kernel> mark_stubs(std::span<const Function> kernels, bool has_message);

}  // namespace warpfit::inspecting
