#pragma once

#include "warpfit/device.hpp"
#include "warpfit/tensor.hpp"

// Which device a call is planned for. These results live as long as the process, and each belongs to one GPU, so an
// address identifies both.
namespace warpfit::hardware {

/// The device behind a `Tensor::device`, or the GPU that the calling thread rehearses on it.
[[nodiscard]] const Device& device_for(int ordinal);

/// The same, with no more SMs than the stream's green context has.
[[nodiscard]] const Device& device_for(int ordinal, Stream stream);

}  // namespace warpfit::hardware
