#pragma once

#include <cstdint>

#include "ops/matrix.hpp"
#include "plan/family.hpp"

namespace warpfit::ops {

/// One matrix in both its forms. Quantising reads `plain`, and dequantising writes it. Every size is below 2^31.
struct QuantizeCall {
  Matrix plain;
  ScaledMatrix quantized;
  int device = kHost;
  int matrices = 1;  ///< Only NVFP4 with a global scale for each has several.

  [[nodiscard]] QuantizeCall matrix(int index) const {
    return {of_group(plain, index), of_group(quantized, index), device};
  }
};

/// All of a call that planning may depend on.
struct QuantizeProblem {
  std::int64_t rows = 0;     ///< Rounded up to a bucket; for estimates only.
  std::int64_t columns = 0;  ///< Exact, in values. It is 0 only when quantising, with a scale that empty rows have too.
  Layout plain;
  OperandLayout quantized;
  bool operator==(const QuantizeProblem&) const = default;

  /// What reading one form and writing the other moves.
  [[nodiscard]] double bytes() const {
    return static_cast<double>(rows) * static_cast<double>(columns) *
           (size_of(plain.dtype) + bytes_per_value(quantized));
  }
};

using QuantizeFamily = planning::Family<QuantizeProblem, QuantizeCall>;
using QuantizeCandidate = planning::Candidate<QuantizeCall>;
using QuantizeOffer = planning::Offer<QuantizeCall>;

[[nodiscard]] QuantizeFamily wgmma_quantize();
[[nodiscard]] QuantizeFamily mma_quantize();
[[nodiscard]] QuantizeFamily simt_quantize();
[[nodiscard]] QuantizeFamily cpu_quantize();

[[nodiscard]] QuantizeFamily wgmma_dequantize();
[[nodiscard]] QuantizeFamily mma_dequantize();
[[nodiscard]] QuantizeFamily simt_dequantize();
[[nodiscard]] QuantizeFamily cpu_dequantize();

}  // namespace warpfit::ops
