#pragma once

// Shared by host and device code, so it includes nothing.
namespace warpfit::kernels {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

/// In the order of `warpfit::DType`.
enum class Type : u8 { fp32 = 0, fp16 = 1, bf16 = 2, e4m3 = 3, e8m0 = 4, e2m1x2 = 8 };
/// In the order of `warpfit::Activation`.
enum class Activation : u8 { none, gelu, gelu_tanh, silu, relu, clamped_swiglu };

constexpr int bytes_of(Type type) {
  if (type == Type::fp32) return 4;
  return type == Type::fp16 || type == Type::bf16 ? 2 : 1;
}

template <Type T>
inline constexpr int kBytes = bytes_of(T);  // NOLINT(modernize-avoid-c-style-cast): there is none.

template <class Integer>
constexpr Integer ceil_div(Integer value, Integer divisor) {
  return (value / divisor) + (value % divisor != 0 ? 1 : 0);
}

inline constexpr int kWarp = 32;
inline constexpr int kVectorBytes = 16;
inline constexpr int kScaleBlock = 128;
/// Eight neighbouring lanes share a block of 128 values: lane j holds values 8j to 8j + 7 of each half.
inline constexpr int kLanesPerScale = 8;
inline constexpr float kE4m3Max = 448.0F;
/// Keeps the scale of an all-zero block, and its inverse, finite.
inline constexpr float kSmallestAmax = 1e-30F;

/// The instructions that a portable kernel may use: `warpfit::Feature`s, as a value that is compiled in.
struct Features {
  bool load_matrix = false;
  bool bf16_tensor_cores = false;  ///< With them came MMAs 16 deep, and rounding in pairs.
  bool async_copy = false;
  bool fp8_convert = false;
  bool fp8_mma = false;
  bool dependent_launch = false;
};

/// A matrix in global memory. Strides count elements.
struct View {
  void* data;
  i64 row_stride;
  i64 column_stride;
  i64 group_stride;  ///< To the next group's matrix; 0 if there is only one.
};

/// Row r's scale for block b of K is `view(r >> row_shift, b)`.
struct Scales {
  View view;
  int row_shift;
};

/// How a product is divided among the matrices of a weight.
enum class Grouping : u8 {
  none,
  offsets,   ///< Each bound is where a group's rows of x and out end.
  counts,    ///< x and out have a matrix for each group, and each bound says how many of its rows are valid.
  segments,  ///< Each `kSegmentRows` rows of x belong to the group that their first row's bound names; to none if
             ///< negative.
  depth,  ///< Each bound is where a group's part of K ends. x and the weight are one matrix each; out has one a group.
};

inline constexpr int kSegmentRows = 128;

struct GroupParams {
  const int* bounds;  ///< Unchecked.
  i64 stride;
  int count;
  Grouping kind;
};

/// The groups of at most a warp's rows, before those were sorted. An id that names no group has no row.
struct UnsortedGroups {
  const int* ids;  ///< Or null.
  i64 stride;
  int count;
  bool wide;  ///< Each id has a second word, which holds its high bits.
};

/// A `CUtensorMap`: tells the copy engine a matrix's shape and the box that one copy moves.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

}  // namespace warpfit::kernels
