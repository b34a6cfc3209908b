#include "ops/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "ops/refusals.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

/// More than any address space in use, and small enough that sums of offsets cannot overflow.
constexpr std::int64_t kLargestSpan = std::int64_t{1} << 56;

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::bad_value, fmt::format(format, std::forward<Args>(args)...));
}

std::string strides_in_words(const Tensor& tensor) {
  return in_words(Shape(tensor.strides.data(), static_cast<std::size_t>(tensor.rank)));
}

std::string device_in_words(int device) { return device == kHost ? "the CPU" : fmt::format("GPU {}", device); }

std::uintptr_t address_of(const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data); }

void check_sizes(std::string_view name, const Tensor& tensor, int least_rank) {
  if (tensor.rank < least_rank || tensor.rank > kMaxRank) {
    refuse("{} has rank {}; expected {} to {}", name, tensor.rank, least_rank, kMaxRank);
  }
  std::int64_t rows = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const std::int64_t size = tensor.shape[axis];
    if (size >= 0 && size <= kLargestSize && axis < tensor.rank - 1) rows *= std::max<std::int64_t>(size, 1);
    if (size < 0 || size > kLargestSize || rows > kLargestSize) {
      refuse("{} has shape {}; expected each size, and the product of all but the last, to be from 0 to {}", name,
             in_words(shape_of(tensor)), kLargestSize);
    }
  }
}

std::int64_t checked_span(std::string_view name, const Tensor& tensor) {
  if (is_empty(tensor)) return 0;
  std::int64_t last = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach) || reach > kLargestSpan) {
      refuse("{} has shape {} and strides {}; expected it to span under 2^56 elements", name,
             in_words(shape_of(tensor)), strides_in_words(tensor));
    }
    if (reach < 0) refuse("{} has strides {}; expected none to be negative", name, strides_in_words(tensor));
    last += reach;
  }
  return (last + 1) * size_of(tensor.dtype);
}

/// True unless each axis steps past all that the axes of smaller stride reach.
bool may_overlap_itself(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    std::int64_t reach = 0;
    for (int inner = 0; inner < tensor.rank; ++inner) {
      if (inner != axis && tensor.strides[inner] <= tensor.strides[axis]) {
        reach += (tensor.shape[inner] - 1) * tensor.strides[inner];
      }
    }
    if (tensor.strides[axis] <= reach) return true;
  }
  return false;
}

/// A tensor as runs of `length` bytes that start at multiples of `pitch` from its address.
struct Runs {
  std::int64_t length;
  std::int64_t pitch = 0;
};

Runs runs_of(const Tensor& tensor) {
  const int size = size_of(tensor.dtype);
  std::array<std::pair<std::int64_t, std::int64_t>, kMaxRank> axes{};  // Each one's stride in bytes, and its steps.
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] > 1) axes[axis] = {tensor.strides[axis] * size, tensor.shape[axis] - 1};
  }
  std::ranges::sort(axes);
  Runs runs{size};
  for (const auto& [stride, steps] : axes) {
    if (stride <= runs.length) {
      runs.length += steps * stride;
    } else {
      runs.pitch = std::gcd(runs.pitch, stride);
    }
  }
  return runs;
}

/// Whether the two take turns, as column slices of one buffer do. `second` starts `distance` bytes after `first`.
bool interleave(const Tensor& first, const Tensor& second, std::int64_t distance) {
  const Runs early = runs_of(first);
  const Runs late = runs_of(second);
  const std::int64_t pitch = std::gcd(early.pitch, late.pitch);
  return pitch > 0 && distance % pitch >= early.length && distance % pitch + late.length <= pitch;
}

/// Whether `second` starts within the `bytes` that `first` spans, and may share some.
bool runs_into(const Tensor& first, std::int64_t bytes, const Tensor& second) {
  const std::uintptr_t distance = address_of(second) - address_of(first);
  return std::cmp_less(distance, bytes) && !interleave(first, second, static_cast<std::int64_t>(distance));
}

}  // namespace

void Checker::add(std::string_view name, const Tensor& tensor, Access access, int least_rank) {
  check_sizes(name, tensor, least_rank);
  const std::int64_t bytes = checked_span(name, tensor);
  if (tensor.device < kHost) refuse("{} is on device {}; expected a CUDA ordinal or kHost", name, tensor.device);
  if (count_ > 0 && tensor.device != device()) {
    refuse("{} is on {}; expected the device of {}, {}", name, device_in_words(tensor.device), entries_[0].name,
           device_in_words(device()));
  }
  if (purpose_ == Purpose::run && bytes > 0 && !tensor.data) refuse("{} has null data; expected memory", name);
  if (bytes > 0 && (address_of(tensor) & (size_of(tensor.dtype) - 1)) != 0) {
    refuse("{} starts at {}; expected a multiple of its {}-byte elements", name, tensor.data, size_of(tensor.dtype));
  }
  if (count_ == entries_.size()) refuse("{} is one tensor too many; expected at most {}", name, count_);
  entries_[count_++] = {name, &tensor, access, tensor.data ? bytes : 0};
}

void Checker::add_floats(std::string_view name, const Tensor& tensor, Access access) {
  require_floats(name, tensor);
  add(name, tensor, access);
}

void Checker::add_floats(std::string_view name, const Tensor& tensor, Access access, Shape expected) {
  add_floats(name, tensor, access);
  require_shape(name, tensor, expected);
}

void Checker::check_overlaps() const {
  const std::span entries = entries_.first(count_);
  for (const Entry& written : entries) {
    if (written.access != Access::write || written.bytes == 0) continue;
    const Tensor& tensor = *written.tensor;
    if (may_overlap_itself(tensor)) {
      refuse("{} has shape {} and strides {}, so it overlaps itself; expected an address for each element",
             written.name, in_words(shape_of(tensor)), strides_in_words(tensor));
    }
    for (const Entry& other : entries) {
      if (&other == &written || other.bytes == 0) continue;
      if (runs_into(tensor, written.bytes, *other.tensor) || runs_into(*other.tensor, other.bytes, tensor)) {
        refuse("{} overlaps {}; expected separate memory", written.name, other.name);
      }
    }
  }
}

bool is_same_view(const Tensor& first, const Tensor& second) {
  if (first.data != second.data || first.dtype != second.dtype || first.device != second.device ||
      first.rank != second.rank) {
    return false;
  }
  for (int axis = 0; axis < first.rank; ++axis) {
    if (first.shape[axis] != second.shape[axis]) return false;
    if (first.shape[axis] > 1 && first.strides[axis] != second.strides[axis]) return false;
  }
  return true;
}

}  // namespace warpfit::ops
