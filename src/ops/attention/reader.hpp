#pragma once

#include <fmt/format.h>

#include <array>
#include <optional>
#include <string_view>

#include "ops/attention/grid.hpp"
#include "ops/checks.hpp"
#include "ops/refusals.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {

template <class Number>
[[noreturn]] void refuse_value(std::string_view name, Number value, std::string_view expected) {
  throw Error(ErrorKind::bad_value, fmt::format("{} is {}; expected {}", name, value, expected));
}

/// Checks the tensors of an attention call and makes grids of them; an absent tensor gives none. Names and tensors must
/// outlive it. `last_axis` is that of `grid_of`.
class GridReader {
 public:
  explicit GridReader(Purpose purpose) : checker_(purpose, room_) {}

  /// q, k or v. `axes` is for messages.
  HeadGrid operand(std::string_view name, const Tensor& tensor, std::string_view axes);
  HeadGrid floats(std::string_view name, const Tensor& tensor, Access access, Shape shape, int last_axis);
  std::optional<HeadGrid> floats(std::string_view name, const std::optional<Tensor>& tensor, Access access, Shape shape,
                                 int last_axis);
  std::optional<HeadGrid> indices(std::string_view name, const std::optional<Tensor>& tensor, Shape shape);
  /// Floats that broadcast to `shape`, whose first axis is the batch.
  std::optional<HeadGrid> broadcast(std::string_view name, const std::optional<Tensor>& tensor, Shape shape);
  std::optional<HeadGrid> mask(const std::optional<Tensor>& tensor, Shape shape);
  /// Typed as boolean, and broadcast.
  HeadGrid bytes(std::string_view name, const Tensor& tensor, Shape shape);
  std::optional<HeadGrid> gradient(std::string_view name, const std::optional<Tensor>& tensor,
                                   const std::optional<Tensor>& input, int last_axis);

  void check_overlaps() const { checker_.check_overlaps(); }

 private:
  HeadGrid spread(std::string_view name, const Tensor& tensor, Shape shape);

  std::array<Checker::Entry, 26> room_;
  Checker checker_;
};

}  // namespace warpfit::ops
