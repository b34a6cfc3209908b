#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "warpfit/export.hpp"
#include "warpfit/tensor.hpp"

/// Score and mask functions for attention.
///
///     using namespace warpfit::expr;
///     const Function window = query() >= key() && query() - key() < scalar(256);
///     const Function alibi = score() + Captured(slopes)(head()) * (key() - query());
///
/// Types promote, and division rounds, as in torch. What is wrong throws `Error` where it is built.
namespace warpfit::expr {

inline constexpr int kMaxOperations = 1024;  ///< In one function. Repeated terms count once.
inline constexpr int kMaxDepth = 256;
inline constexpr int kMaxTensors = 16;
inline constexpr int kMaxScalars = 128;
inline constexpr int kMaxIndices = 6;  ///< The rank of a captured tensor.

/// In order of promotion. Integers have 64 bits and wrap; reals are fp32.
enum class Type : std::uint8_t { boolean, integer, real };
enum class Element : std::uint8_t { boolean, uint8, int8, int16, int32, int64, fp16, bf16, fp32, fp64 };

/// In `Type`'s order.
using Scalar = std::variant<bool, std::int64_t, double>;

/// A view of a captured tensor that owns nothing. Strides count elements.
struct Array {
  const void* data = nullptr;
  Element element = Element::fp32;
  int device = kHost;
  int rank = 0;
  std::array<std::int64_t, kMaxIndices> shape{};
  std::array<std::int64_t, kMaxIndices> strides{};
  /// If set, a backward pass adds the tensor's gradient here: dense, row-major and on the same device.
  float* gradient = nullptr;

  [[nodiscard]] WARPFIT_API static Array contiguous(const void* data, Element element,
                                                    std::initializer_list<std::int64_t> shape, int device = kHost);
  [[nodiscard]] WARPFIT_API static Array of(const Tensor& tensor);
};

template <class T>
concept Number = std::integral<T> || std::floating_point<T>;

template <Number T>
[[nodiscard]] constexpr Scalar to_scalar(T value) {
  if constexpr (std::same_as<T, bool>) {
    return value;
  } else if constexpr (std::integral<T>) {
    return static_cast<std::int64_t>(value);
  } else {
    return static_cast<double>(value);
  }
}

struct Term;
struct Graph;

/// An immutable value that is cheap to copy.
class WARPFIT_API Expr {
 public:
  /// A constant, which is compiled in. See `scalar`.
  template <Number T>
  Expr(T value) : Expr(to_scalar(value)) {}  // NOLINT(misc-explicit-constructor)
  explicit Expr(Scalar constant);
  explicit Expr(std::shared_ptr<const Term> term) : term_(std::move(term)) {}

  [[nodiscard]] Type type() const;
  [[nodiscard]] const Term& term() const { return *term_; }

 private:
  std::shared_ptr<const Term> term_;
};

/// The scaled score, and the indices of its batch, query head, query and key.
[[nodiscard]] WARPFIT_API Expr score();
[[nodiscard]] WARPFIT_API Expr batch();
[[nodiscard]] WARPFIT_API Expr head();
[[nodiscard]] WARPFIT_API Expr query();
[[nodiscard]] WARPFIT_API Expr key();

/// A run-time argument: another value needs no new plan and no new kernel.
[[nodiscard]] WARPFIT_API Expr scalar(Scalar value);
template <Number T>
[[nodiscard]] Expr scalar(T value) {
  return scalar(to_scalar(value));
}

/// A tensor that a function reads, with one integer for each axis. A negative index counts from the end, and what is
/// then out of range is clamped.
class WARPFIT_API Captured {
 public:
  explicit Captured(const Array& array);
  explicit Captured(const Tensor& tensor) : Captured(Array::of(tensor)) {}

  [[nodiscard]] Expr at(std::span<const Expr> indices) const;
  template <class... Indices>
  [[nodiscard]] Expr operator()(const Indices&... indices) const {
    return at(std::array<Expr, sizeof...(Indices)>{Expr(indices)...});
  }

 private:
  std::shared_ptr<const Array> array_;
};

[[nodiscard]] WARPFIT_API Expr operator+(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator-(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator*(const Expr& a, const Expr& b);
/// Real even for integers. See `floor_divide`.
[[nodiscard]] WARPFIT_API Expr operator/(const Expr& a, const Expr& b);
/// Has the sign of `b`. An integer division or remainder by zero gives zero.
[[nodiscard]] WARPFIT_API Expr operator%(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr floor_divide(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr trunc_divide(const Expr& a, const Expr& b);
/// Has the sign of `a`.
[[nodiscard]] WARPFIT_API Expr fmod(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr pow(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr minimum(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr maximum(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator-(const Expr& a);
[[nodiscard]] WARPFIT_API Expr abs(const Expr& a);

[[nodiscard]] WARPFIT_API Expr operator<(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator<=(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator>(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator>=(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator==(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator!=(const Expr& a, const Expr& b);

/// Logic, on operands of any type.
[[nodiscard]] WARPFIT_API Expr operator&&(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator||(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator!(const Expr& a);
/// Bits, of booleans and integers.
[[nodiscard]] WARPFIT_API Expr operator&(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator|(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator^(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator<<(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator>>(const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr operator~(const Expr& a);

[[nodiscard]] WARPFIT_API Expr where(const Expr& condition, const Expr& a, const Expr& b);
[[nodiscard]] WARPFIT_API Expr clamp(const Expr& a, const Expr& low, const Expr& high);
[[nodiscard]] WARPFIT_API Expr clamp_min(const Expr& a, const Expr& low);
[[nodiscard]] WARPFIT_API Expr clamp_max(const Expr& a, const Expr& high);
/// A real becomes an integer by truncation, saturating; NaN becomes zero.
[[nodiscard]] WARPFIT_API Expr cast(const Expr& a, Type type);
/// The same value, through which no gradient flows.
[[nodiscard]] WARPFIT_API Expr detach(const Expr& a);

[[nodiscard]] WARPFIT_API Expr floor(const Expr& a);
[[nodiscard]] WARPFIT_API Expr ceil(const Expr& a);
[[nodiscard]] WARPFIT_API Expr trunc(const Expr& a);
/// Halves go to the even neighbour.
[[nodiscard]] WARPFIT_API Expr round(const Expr& a);
[[nodiscard]] WARPFIT_API Expr exp(const Expr& a);
[[nodiscard]] WARPFIT_API Expr exp2(const Expr& a);
[[nodiscard]] WARPFIT_API Expr expm1(const Expr& a);
[[nodiscard]] WARPFIT_API Expr log(const Expr& a);
[[nodiscard]] WARPFIT_API Expr log2(const Expr& a);
[[nodiscard]] WARPFIT_API Expr log1p(const Expr& a);
[[nodiscard]] WARPFIT_API Expr sqrt(const Expr& a);
[[nodiscard]] WARPFIT_API Expr sin(const Expr& a);
[[nodiscard]] WARPFIT_API Expr cos(const Expr& a);
[[nodiscard]] WARPFIT_API Expr atan(const Expr& a);
[[nodiscard]] WARPFIT_API Expr tanh(const Expr& a);
[[nodiscard]] WARPFIT_API Expr erf(const Expr& a);
[[nodiscard]] WARPFIT_API Expr sigmoid(const Expr& a);

/// All of a function but its tensors' addresses, sizes and strides and its scalars' values. Plans are keyed by it, and
/// by which of its integer terms need more than 32 bits in a call.
class WARPFIT_API Structure {
 public:
  explicit Structure(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}
  Structure(const Structure& other, std::vector<bool> narrow) : graph_(other.graph_), narrow_(std::move(narrow)) {}

  [[nodiscard]] const Graph& graph() const { return *graph_; }
  [[nodiscard]] bool is_narrow(std::size_t term) const { return term < narrow_.size() && narrow_[term]; }
  [[nodiscard]] std::size_t hash() const;
  [[nodiscard]] bool operator==(const Structure& other) const;

 private:
  std::shared_ptr<const Graph> graph_;
  std::vector<bool> narrow_;
};

/// A finished score or mask function. Build it once, and `rebind` it for each call.
class WARPFIT_API Function {
 public:
  Function(const Expr& result);  // NOLINT(misc-explicit-constructor)
  /// The values must have the ranks and types that the structure was built with.
  Function(Structure structure, std::vector<Array> tensors, std::vector<Scalar> scalars);

  [[nodiscard]] const Structure& structure() const { return structure_; }
  /// Both in order of first use, reading the expression from left to right.
  [[nodiscard]] std::span<const Array> tensors() const { return tensors_; }
  [[nodiscard]] std::span<const Scalar> scalars() const { return scalars_; }
  /// The same function of other values, which must have the same ranks and types.
  [[nodiscard]] Function rebind(std::vector<Array> tensors, std::vector<Scalar> scalars) const;

 private:
  std::vector<Array> tensors_;
  std::vector<Scalar> scalars_;
  Structure structure_;
};

}  // namespace warpfit::expr
