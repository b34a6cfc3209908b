#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "ops/tensor.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::ops {

/// No axis, and no product of leading axes, may be longer.
inline constexpr std::int64_t kLargestSize = (std::int64_t{1} << 31) - 1;

enum class Access : std::uint8_t { read, write };

/// Arguments that are only planned need no memory.
enum class Purpose : std::uint8_t { plan, run };

/// Checks the tensors of one call, each alone and then against each other. Allocates only to throw `Error`.
class Checker {
 public:
  struct Entry {
    std::string_view name;
    const Tensor* tensor = nullptr;
    Access access = Access::read;
    std::int64_t bytes = 0;  ///< From its first element to past its last; 0 if it has no memory.
  };

  explicit Checker(Purpose purpose) : purpose_(purpose) {}
  /// For a call with more than twelve tensors. `room` has an entry for each.
  Checker(Purpose purpose, std::span<Entry> room) : purpose_(purpose), entries_(room) {}
  Checker(const Checker&) = delete;
  Checker(Checker&&) = delete;
  Checker& operator=(const Checker&) = delete;
  Checker& operator=(Checker&&) = delete;
  ~Checker() = default;

  /// Checks its rank, sizes, strides, address and device. The name and the tensor must outlive the checker.
  void add(std::string_view name, const Tensor& tensor, Access access, int least_rank = 1);
  /// The same for a tensor that must be fp16, bf16 or fp32.
  void add_floats(std::string_view name, const Tensor& tensor, Access access);
  void add_floats(std::string_view name, const Tensor& tensor, Access access, Shape expected);

  /// Checks that nothing written overlaps itself or another tensor.
  void check_overlaps() const;

  [[nodiscard]] int device() const { return entries_[0].tensor->device; }

 private:
  Purpose purpose_;
  std::array<Entry, 12> own_room_;
  std::span<Entry> entries_ = own_room_;
  std::size_t count_ = 0;
};

/// Whether each element of one is the same memory as that of the other.
[[nodiscard]] bool is_same_view(const Tensor& first, const Tensor& second);

}  // namespace warpfit::ops
