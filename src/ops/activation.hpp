#pragma once

#include <optional>

#include "ops/matrix.hpp"
#include "warpfit/linear.hpp"

// An activation or a gate as a step of its own, which training needs since it keeps the sums.
namespace warpfit::ops {

struct Nonlinearity {
  Activation activation = Activation::none;
  bool gated = false;
  bool interleaved = false;
};

void activate(Nonlinearity function, const Matrix& sums, const std::optional<Matrix>& residual, const Matrix& out,
              int device, Stream stream);

/// `grad_bias`, if it is given, gets the sum of each column of `grad_sums`. There is then at least one row.
void differentiate(Nonlinearity function, const Matrix& sums, const Matrix& grad_out, const Matrix& grad_sums,
                   const std::optional<Tensor>& grad_bias, int device, Stream stream);

/// The gradient of a bias that no activation follows. `grad_out` has at least one row.
void sum_bias_gradient(const Matrix& grad_out, const Tensor& grad_bias, Stream stream);

}  // namespace warpfit::ops
