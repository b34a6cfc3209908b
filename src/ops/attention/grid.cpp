#include "ops/attention/grid.hpp"

#include <bit>

namespace warpfit::ops {

HeadGrid grid_of(const Tensor& tensor, int last_axis) {
  HeadGrid grid{tensor.data, tensor.dtype};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int place = last_axis + 1 - tensor.rank + axis;
    grid.shape.at(place) = tensor.shape[axis];
    grid.strides.at(place) = tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
  }
  return grid;
}

Layout layout_of(const HeadGrid& grid) {
  Layout layout =
      layout_of(Matrix{grid.data, grid.dtype, grid.rows(), grid.columns(), grid.strides[2], grid.strides[3]});
  const auto steps = static_cast<std::uint64_t>(grid.strides[0] | grid.strides[1]) * size_of(grid.dtype);
  layout.alignment = static_cast<std::uint8_t>(1U << std::countr_zero(steps | layout.alignment));
  return layout;
}

}  // namespace warpfit::ops
