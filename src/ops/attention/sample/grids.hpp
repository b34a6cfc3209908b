#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ops/attention/grid.hpp"
#include "ops/sample/output.hpp"

// Made-up tensors with four axes, each in a sample's memory and again where the cpu family can reach it.
namespace warpfit::ops {

using GridShape = std::array<std::int64_t, 4>;

/// With no gaps, whatever its size.
[[nodiscard]] constexpr Layout gapless(DType dtype) { return {dtype, Order::row_major, 0}; }

struct RowPlace {
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t row = 0;
  auto operator<=>(const RowPlace&) const = default;
};

struct TwinGrids {
  HeadGrid tested;
  HeadGrid reference;
  std::size_t copy_bytes = 0;  ///< From one copy of `tested` to the next.
};

/// Makes inputs whose memory repeats a short pattern. So the host's twin is about as large as one head.
class GridMaker {
 public:
  explicit GridMaker(SampleMemory& memory) : memory_(&memory) {}

  /// Floats, booleans or int32.
  [[nodiscard]] TwinGrids drawn(const Layout& layout, const GridShape& shape, const Draw& draw, int copies = 1);
  [[nodiscard]] TwinGrids repeating(const Layout& layout, const GridShape& shape, std::span<const std::byte> pattern,
                                    int copies = 1);
  /// Overwrites rows of `to`, which is in the sample's memory, with those of a grid on the host.
  void copy_rows(const HeadGrid& from, const HeadGrid& to, const RowPlace& first, std::int64_t count) const;

 private:
  SampleMemory* memory_;
  SampleMemory host_{kHost, nullptr};
};

/// FP32 zeros on the host, which take no memory until they are written.
class ReferenceGrid {
 public:
  explicit ReferenceGrid(const GridShape& shape);
  [[nodiscard]] const HeadGrid& grid() const { return grid_; }

 private:
  std::unique_ptr<void, void (*)(void*)> memory_;
  HeadGrid grid_;
};

/// A grid for a kernel to write.
class ResultGrid {
 public:
  ResultGrid(SampleMemory& memory, const Layout& layout, const GridShape& shape);

  [[nodiscard]] const HeadGrid& grid() const { return grid_; }
  void fill_with_nan() const { output_.fill_with_nan(); }
  /// Row by row; quickest if they are in order. Waits for the stream.
  [[nodiscard]] std::vector<double> read(std::span<const RowPlace> rows) const;

 private:
  std::int64_t pitch_;
  SampleOutput output_;
  HeadGrid grid_;
};

}  // namespace warpfit::ops
