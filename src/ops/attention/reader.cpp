#include "ops/attention/reader.hpp"

#include <algorithm>
#include <utility>

namespace warpfit::ops {

HeadGrid GridReader::operand(std::string_view name, const Tensor& tensor, std::string_view axes) {
  if (!is_float(tensor.dtype) && tensor.dtype != DType::e4m3) {
    refuse_dtype(name, tensor.dtype, "fp16, bf16, fp32 or e4m3");
  }
  if (tensor.rank != 4) refuse_shape(name, tensor, axes);
  checker_.add(name, tensor, Access::read);
  return grid_of(tensor, 3);
}

HeadGrid GridReader::floats(std::string_view name, const Tensor& tensor, Access access, Shape shape, int last_axis) {
  checker_.add_floats(name, tensor, access, shape);
  return grid_of(tensor, last_axis);
}

std::optional<HeadGrid> GridReader::floats(std::string_view name, const std::optional<Tensor>& tensor, Access access,
                                           Shape shape, int last_axis) {
  if (!tensor) return std::nullopt;
  return floats(name, *tensor, access, shape, last_axis);
}

std::optional<HeadGrid> GridReader::indices(std::string_view name, const std::optional<Tensor>& tensor, Shape shape) {
  if (!tensor) return std::nullopt;
  require_indices(name, *tensor);
  checker_.add(name, *tensor, Access::read, 0);
  require_shape(name, *tensor, shape);
  return grid_of(*tensor, tensor->rank - 1);
}

HeadGrid GridReader::spread(std::string_view name, const Tensor& tensor, Shape shape) {
  checker_.add(name, tensor, Access::read, 0);
  const auto fits = [](std::int64_t size, std::int64_t wanted) { return size == wanted || size == 1; };
  if (std::cmp_greater(tensor.rank, shape.size()) ||
      !std::ranges::equal(shape_of(tensor), shape.last(tensor.rank), fits)) {
    refuse_shape(name, tensor, "one that broadcasts to " + in_words(shape));
  }
  return grid_of(tensor, static_cast<int>(shape.size()) - 1);
}

std::optional<HeadGrid> GridReader::broadcast(std::string_view name, const std::optional<Tensor>& tensor, Shape shape) {
  if (!tensor) return std::nullopt;
  require_floats(name, *tensor);
  return spread(name, *tensor, shape);
}

std::optional<HeadGrid> GridReader::mask(const std::optional<Tensor>& tensor, Shape shape) {
  if (!tensor) return std::nullopt;
  if (tensor->dtype != DType::boolean && !is_float(tensor->dtype)) {
    refuse_dtype("mask", tensor->dtype, "bool, fp16, bf16 or fp32");
  }
  return spread("mask", *tensor, shape);
}

HeadGrid GridReader::bytes(std::string_view name, const Tensor& tensor, Shape shape) {
  if (tensor.dtype != DType::boolean) refuse_dtype(name, tensor.dtype, "bool");
  return spread(name, tensor, shape);
}

std::optional<HeadGrid> GridReader::gradient(std::string_view name, const std::optional<Tensor>& tensor,
                                             const std::optional<Tensor>& input, int last_axis) {
  if (!tensor) return std::nullopt;
  if (!input || !is_float(input->dtype)) {
    throw Error(ErrorKind::bad_value, fmt::format("{} is given; expected an input of fp16, bf16 or fp32 for it", name));
  }
  require_floats(name, *tensor);
  checker_.add(name, *tensor, Access::write, 0);
  require_shape(name, *tensor, shape_of(*input));
  return grid_of(*tensor, last_axis);
}

}  // namespace warpfit::ops
