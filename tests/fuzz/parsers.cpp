// libFuzzer's entry to every parser behind `warpfit inspect`. scripts/fuzz builds and runs it.
#include <cstdint>
#include <cstdlib>
#include <tuple>

#include "inspect/demangle.hpp"
#include "inspect/image_reader.hpp"
#include "inspect/walk.hpp"
#include "warpfit/error.hpp"

namespace {

namespace inspecting = warpfit::inspecting;

void read_every_image(const inspecting::Binary& binary) {
  inspecting::ImageReader reader(*binary.expansion);
  for (const inspecting::Module& module : binary.modules) {
    for (const inspecting::Image& image : module.images) {
      for (const inspecting::Kernel& kernel : reader.read(image).kernels)
        std::ignore = inspecting::demangle(kernel.name);
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    inspecting::walk_bytes("input", {reinterpret_cast<const char*>(data), size}, {read_every_image});
  } catch (const warpfit::Error& error) {
    if (!std::string_view(error.what()).starts_with("input")) std::abort();
  }
  return 0;
}
