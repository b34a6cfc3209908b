#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "support/reference.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::testing {

using Bytes = std::vector<std::uint8_t>;

/// Every dtype reads bytes of this value as NaN.
inline constexpr std::uint8_t kNanByte = 0xff;

/// Host or GPU memory, aligned to 256 bytes and not initialised. Reads and writes wait for the GPU.
class Memory {
 public:
  Memory(std::size_t bytes, int device);

  [[nodiscard]] std::uint8_t* data() const { return data_.get(); }
  void write(std::size_t offset, std::span<const std::uint8_t> bytes) const;
  [[nodiscard]] Bytes read(std::size_t offset, std::size_t count) const;

 private:
  int device_;
  std::shared_ptr<std::uint8_t> data_;
};

enum class Arrangement : std::uint8_t {
  dense,
  padded,        ///< Three unused elements follow each row.
  column_major,  ///< The last axis has the largest stride.
  spaced,        ///< Every other element is unused.
  swapped,       ///< The leading axes lie in reverse order, so they do not fold.
  repeated,      ///< All rows are the same memory; for inputs only.
};

struct Placement {
  Arrangement arrangement = Arrangement::dense;
  int offset = 0;  ///< Elements past an aligned address.
};

/// A tensor with guard bands. It starts as NaN, and all memory that is not its own stays so. Copies share memory.
class TestTensor {
 public:
  TestTensor(DType dtype, Sizes shape, int device, Placement placement = {});

  [[nodiscard]] const Tensor& view() const { return view_; }
  [[nodiscard]] const Sizes& shape() const { return shape_; }

  /// Rounds to its dtype.
  const TestTensor& fill(const Values& values) const;  // NOLINT(modernize-use-nodiscard): it only allows chaining.
  const TestTensor& fill_uniform(std::mt19937& random, double low,
                                 double high) const;  // NOLINT(modernize-use-nodiscard)
  void fill_with_nan() const;

  /// Fails the test if anything wrote outside the tensor.
  [[nodiscard]] Values values() const;
  [[nodiscard]] Bounded matrix() const { return exactly(shape_, values()); }
  [[nodiscard]] Bytes bytes() const { return memory_.read(0, size_); }

 private:
  Sizes shape_;
  Tensor view_;
  std::vector<std::size_t> offsets_;  ///< Of each element, in bytes.
  std::size_t size_;
  Memory memory_;
};

/// A `Quantized` in two test tensors.
struct TestQuantized {
  TestQuantized(const Sizes& shape, ops::Scaling kind, DType scale_dtype, int device, Placement data_placement = {},
                Placement scales_placement = {});

  /// With values up to about 1, and scales that differ from block to block.
  void fill_uniform(std::mt19937& random, bool positive) const;
  [[nodiscard]] Quantized view() const { return {data.view(), scales.view()}; }
  [[nodiscard]] Values values() const { return dequantized(data.shape(), data.values(), scales.values(), scaling); }

  TestTensor data;
  TestTensor scales;
  ops::Scaling scaling;
};

}  // namespace warpfit::testing
