#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "hardware/target.hpp"
#include "jit/source.hpp"
#include "warpfit/tensor.hpp"

struct CUkern_st;

namespace warpfit::jit {

struct LaunchShape {
  std::array<unsigned, 3> grid{1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;         ///< Blocks along x.
  bool dependent = false;  ///< May start before the previous kernel ends; the kernel waits for it itself.
};

/// A kernel loaded on one GPU for the life of the process, allowed all of that GPU's shared memory.
class Kernel {
 public:
  /// Finds the image in memory or on disk, or compiles it. Safe during graph capture.
  [[nodiscard]] static Kernel load(const Source& source, const hardware::Target& target, int ordinal);
  /// `image` must live as long as the process. Safe during graph capture.
  [[nodiscard]] static Kernel load(const std::string& image, const std::string& entry, int ordinal);
  /// An entry of kernels/built_in/`file`.cu, compiled with the library. It needs no compiler at run time, and
  /// its launches are dependent only if its image has the feature.
  [[nodiscard]] static Kernel built_in(std::string_view file, std::string_view entry, int ordinal);

  /// The GPU's context must be current.
  void launch(const LaunchShape& shape, const void* params, Stream stream) const;
  /// How many clusters of this shape the GPU runs at once. Its context must be current.
  [[nodiscard]] int max_active_clusters(const LaunchShape& shape) const;

 private:
  explicit Kernel(CUkern_st* kernel) : kernel_(kernel) {}
  CUkern_st* kernel_;
  bool can_wait_ = true;
};

/// The image that `Kernel::built_in` would load on this GPU.
[[nodiscard]] std::variant<hardware::Target, hardware::Refusal> built_in_target(const Device& device,
                                                                                const Toolchain& toolchain);

}  // namespace warpfit::jit
