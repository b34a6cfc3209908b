#pragma once

#include <optional>
#include <ostream>
#include <random>
#include <vector>

#include "support/linear_case.hpp"

namespace warpfit::testing {

[[nodiscard]] inline int block_of(Format format) { return format == Format::nvfp4 ? 16 : 32; }
[[nodiscard]] inline bool is_fp4(Format format) { return format == Format::mxfp4 || format == Format::nvfp4; }
[[nodiscard]] double from_fp4(unsigned code);
[[nodiscard]] double nearest_fp4(double value);
[[nodiscard]] Sizes with_last(Sizes shape, std::int64_t size);

enum class GlobalScale : std::uint8_t { absent, one, each_matrix };

/// An operand in any format, or with none a plain one.
struct FormatCase {
  std::optional<Format> format{};
  Placement placement{};
  Placement scales_placement{};
  ops::Scaling fp8_scaling = ops::Scaling::block_128x128;
  DType fp8_scale_dtype = DType::fp32;
  GlobalScale global_scale = GlobalScale::each_matrix;
  int exponent = 0;  ///< The scales of MX formats, or the global ones, are larger by this power of two.
};

std::ostream& operator<<(std::ostream& stream, const FormatCase& spec);

/// Random codes and scales, and the values of about 1 that the format's definition makes of them.
class FormatOperand {
 public:
  /// The rows that are `poisoned` hold NaN, and so do the scales that are theirs alone.
  FormatOperand(const FormatCase& spec, DType plain, const Sizes& shape, int device, std::mt19937& random,
                const std::vector<bool>& poisoned = {});

  [[nodiscard]] const Operand& view() const { return view_; }
  [[nodiscard]] const Values& values() const { return values_; }

 private:
  Tensor keep(DType dtype, const Sizes& shape, int device, Placement placement, Values& values,
              const std::vector<bool>& poisoned);

  std::vector<TestTensor> tensors_;
  Operand view_;
  Values values_;
};

/// What `quantize_input` makes of rows of `columns` values.
[[nodiscard]] Values rounded_to(Format format, Values values, std::int64_t columns);

}  // namespace warpfit::testing
