#pragma once

// Shared by host and device code, so it includes nothing.
namespace warpfit::kernels {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

/// In the order of `warpfit::DType`.
enum class Type : u8 { fp32, fp16, bf16, e4m3, e8m0 };
/// In the order of `warpfit::Activation`.
enum class Activation : u8 { none, gelu, gelu_tanh, silu, relu };

template <Type T>
inline constexpr int kBytes = T == Type::fp32 ? 4 : (T == Type::fp16 || T == Type::bf16 ? 2 : 1);

inline constexpr int kWarp = 32;
inline constexpr int kScaleBlock = 128;
inline constexpr float kE4m3Max = 448.0F;
/// Keeps the scale of an all-zero block, and its inverse, finite.
inline constexpr float kSmallestAmax = 1e-30F;

/// A matrix in global memory. Strides count elements.
struct View {
  void* data;
  i64 row_stride;
  i64 column_stride;
};

}  // namespace warpfit::kernels
