#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "warpfit/tensor.hpp"

namespace warpfit::ops {

/// A sample's tensors and workspace together take no more.
inline constexpr std::size_t kMostSampleBytes = std::size_t{8} << 30;

/// A sample's memory, on a GPU or the host. It uses one stream and never the user's allocator, and nothing here waits
/// for the whole GPU, so other streams may be capturing.
class SampleMemory {
 public:
  SampleMemory(int ordinal, Stream stream) : ordinal_(ordinal), stream_(stream) {}
  ~SampleMemory();
  SampleMemory(const SampleMemory&) = delete;
  SampleMemory(SampleMemory&&) = delete;
  SampleMemory& operator=(const SampleMemory&) = delete;
  SampleMemory& operator=(SampleMemory&&) = delete;

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] Stream stream() const { return stream_; }

  /// Aligned as a workspace, and held as long as this lives. Throws `Error` past `kMostSampleBytes`.
  [[nodiscard]] std::span<std::byte> allocate(std::size_t bytes);
  /// How many blocks of this size it takes for the first to have left the GPU's L2 when its turn comes again.
  [[nodiscard]] int copies_that_overflow_l2(std::size_t bytes) const;

  /// Repeats `pattern` from the block's start to its end.
  void fill(std::span<std::byte> block, std::span<const std::byte> pattern) const;
  /// In every dtype.
  void fill_with_nan(std::span<std::byte> block) const;
  /// Waits for the stream.
  void read(const void* source, std::span<std::byte> destination) const;
  void wait() const;

 private:
  int ordinal_;
  Stream stream_;
  std::size_t held_bytes_ = 0;
  std::vector<void*> blocks_;
};

}  // namespace warpfit::ops
