#pragma once

#include <cstdint>

#include "warpfit/export.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {

/// losses = -log softmax(logits)[label] for each row, in FP32. Tensors may have any strides that are not negative.
///
/// A row whose label is `ignore_index` gets 0 and no gradient. One whose label is no column gets NaN in both.
struct CrossEntropyArgs {
  Tensor logits;      ///< `[rows, classes]` in fp16, bf16 or fp32.
  Tensor labels;      ///< `[rows]` in int32 or int64.
  Tensor losses;      ///< `[rows]` in fp32.
  Tensor statistics;  ///< `[rows, 2]` in fp32. It receives what the backward pass needs of each row.
  std::int64_t ignore_index = -100;
};

struct CrossEntropyGradArgs {
  Tensor grad_losses;  ///< `[rows]` in fp32.
  Tensor logits;
  Tensor labels;
  Tensor statistics;
  Tensor grad_logits;  ///< Shaped as `logits`, in any of its dtypes.
  std::int64_t ignore_index = -100;
};

WARPFIT_API void cross_entropy(const CrossEntropyArgs& args, Stream stream = nullptr);
WARPFIT_API void cross_entropy_backward(const CrossEntropyGradArgs& args, Stream stream = nullptr);

}  // namespace warpfit
