#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include "bindings.hpp"
#include "views.hpp"
#include "warpfit/workspace.hpp"

namespace warpfit::python {
namespace {

/// Lends torch tensors, so that workspace shares torch's pools and CUDA graphs keep it. Calls run on torch's current
/// stream, which is the one that its allocator orders them on.
class TorchAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, int device, Stream /*stream*/) override {
    const nb::gil_scoped_acquire gil;
    // Any dtype of one byte will do. Torch aligns device memory to 512 bytes.
    nb::object tensor = Torch::get().empty(std::array{static_cast<std::int64_t>(bytes)}, DType::e4m3, device);
    void* memory = view_of(tensor, "workspace").data;
    lent_.emplace(memory, std::move(tensor));
    return memory;
  }

  void release(void* memory, int /*device*/, Stream /*stream*/) noexcept override {
    const nb::gil_scoped_acquire gil;
    // Freeing a tensor may release the GIL, so it leaves the map first.
    const auto returned = lent_.extract(memory);
  }

 private:
  std::unordered_map<void*, nb::object> lent_;  ///< Guarded by the GIL.
};

}  // namespace

void use_torch_allocator() {
  // Never destroyed: static destructors run after the interpreter has gone.
  static auto* const allocator = new TorchAllocator();
  set_allocator(allocator);
}

}  // namespace warpfit::python
