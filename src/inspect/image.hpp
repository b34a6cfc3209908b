#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hardware/binary_target.hpp"
#include "inspect/bytes.hpp"

namespace warpfit::inspecting {

enum class Compression : std::uint8_t { none, lz4, zstd };

/// A cubin, PTX or LTO IR, as it lies in a file.
struct Image {
  hardware::BinaryTarget target;
  Bytes stored;
  Compression compression = Compression::none;
  std::uint64_t size = 0;  ///< Once expanded.
};

/// One translation unit, compiled for several targets. The driver loads one of the images.
struct Module {
  std::vector<Image> images;
  bool embedded = false;  ///< Found among a program's data, and not in the sections that nvcc fills.
};

struct Kernel {
  std::string name;
  bool is_stub = false;
};

/// What an image holds.
struct Contents {
  std::optional<Version> toolkit;
  std::vector<Kernel> kernels;  ///< Or its device functions, if it has no kernel.
};

}  // namespace warpfit::inspecting
