#pragma once

#include <cstdint>
#include <optional>

#include "warpfit/device.hpp"
#include "warpfit/export.hpp"
#include "warpfit/expr.hpp"
#include "warpfit/plan.hpp"
#include "warpfit/tensor.hpp"

// For query i and key j of one sequence and query head, each counted from the start of that sequence, the options apply
// in this order, in every family:
//
//   1. s = scale * (q_descale * q[i]) . (k_descale * k[j])
//   2. s = softcap * tanh(s / softcap)
//   3. s -= alibi_slope * |c - j|, where c is the query's place among the keys; see `Alignment`
//   4. s += mask, if it is additive
//   5. s = score_mod(s, batch, head, i, j)
//   6. s = -inf unless `causal`, `window`, a boolean mask and `mask_mod` all keep the pair
//   7. lse = log(exp(sink) + sum over j of exp(s)), and p = exp(s - lse)
//   8. p = p / (1 - probability) or 0, by dropout
//   9. out[i] = sum over j of p * v_descale * v[j]
//
// Sums are in FP32 or better. A query that keeps no key gets zeros, an `lse` of -inf or its sink, and zero gradients.
namespace warpfit {

inline constexpr int kLargestHeadSize = 512;

/// Where query i stands among the keys, for `causal`, `window` and ALiBi.
enum class Alignment : std::uint8_t {
  bottom_right,  ///< c = i + keys - queries: the last query is at the last key, as in FlashAttention and in decoding.
  top_left,      ///< c = i, as in PyTorch.
};

/// Keeps keys c - left to c + right, both included. An empty side has no bound.
struct Window {
  std::optional<std::int64_t> left{};
  std::optional<std::int64_t> right{};
};

/// Whether a pair is dropped depends only on the seed, the offset, and its batch, head, query and key.
struct Dropout {
  float probability = 0;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  std::optional<Tensor> state{};  ///< int64 `[2]`, added to the seed and the offset, so that a graph can draw afresh.
};

/// Where each of B sequences lies, if not simply along the batch axis. The tensors are int32 or int64 and are read only
/// on their device, so a value that is out of range is not refused: it is clamped to the tensor that it indexes.
struct Sequences {
  /// `[B + 1]`, ascending. `q` has a batch of 1, and sequence b is its rows from `q_offsets[b]` to `q_offsets[b + 1]`.
  /// Rows outside every sequence are treated as queries that keep no key and have no sink.
  std::optional<Tensor> q_offsets{};
  std::optional<Tensor> kv_offsets{};  ///< The same for `k` and `v`. With a page table it gives only their lengths.
  std::optional<Tensor> kv_lengths{};  ///< `[B]`: only so many of each sequence's keys are read.
  /// `[B, pages]`. `k` and `v` are `[all pages, KV heads, page size, ..]`, and key j of sequence b is in page
  /// `page_table[b, j / page size]`. Forward only.
  std::optional<Tensor> page_table{};
  std::optional<std::int64_t> longest_q{};  ///< These two guide the planner, and never change a result.
  std::optional<std::int64_t> longest_kv{};
};

enum class Coverage : std::uint8_t { empty, partial, full };

/// A block-sparse mask. No pair of an `empty` block is kept, all of a `full` one are, and `mask_mod`, if there is one,
/// is asked only about a `partial` one. Not for packed sequences.
struct Blocks {
  Tensor coverage;  ///< A byte of `Coverage` for each block, typed as boolean. Broadcasts to `[B, H, rows, columns]`.
  std::int64_t queries = 128;
  std::int64_t keys = 128;
};

/// A tensor whose shape "broadcasts" may lack leading axes, and may have size 1 on any.
struct AttentionOptions {
  std::optional<double> scale{};  ///< Empty is 1 / sqrt(D).
  bool causal = false;            ///< Keeps keys up to c.
  Alignment alignment = Alignment::bottom_right;
  Window window{};
  std::optional<double> softcap{};
  std::optional<Tensor> alibi_slopes{};  ///< Broadcasts to `[B, H]`.
  std::optional<Tensor> sinks{};         ///< `[H]`
  /// Broadcasts to `[B, H, Lq, Lkv]`: boolean, where true keeps, or additive. Not for packed sequences.
  std::optional<Tensor> mask{};
  /// The backward call adds to the `gradient` of each tensor that it captures, where that is set.
  std::optional<expr::Function> score_mod{};
  std::optional<expr::Function> mask_mod{};
  std::optional<Blocks> blocks{};
  Dropout dropout{};
  Sequences sequences{};
  std::optional<Tensor> q_descale{};  ///< Each is for an E4M3 tensor, and broadcasts to `[B, KV heads]`.
  std::optional<Tensor> k_descale{};
  std::optional<Tensor> v_descale{};
};

/// Any strides that are not negative will do, so `[B, L, H, D]` in memory is a view. Query head h reads KV head
/// h / (H / KV heads). `k` and `v` have the dtype of `q`, or are both E4M3. They may have a batch of 1.
struct AttentionArgs {
  Tensor q;                            ///< `[B, H, Lq, D]`; fp16, bf16, fp32 or E4M3.
  Tensor k;                            ///< `[B, KV heads, Lkv, D]`
  Tensor v;                            ///< `[B, KV heads, Lkv, Dv]`
  Tensor out;                          ///< `[B, H, Lq, Dv]`; fp16, bf16 or fp32.
  std::optional<Tensor> lse{};         ///< `[B, H, Lq]`, fp32; a natural logarithm.
  std::optional<Tensor> max_scores{};  ///< The same shape and dtype: each query's largest score after step 6.
  AttentionOptions options{};
};

/// Each gradient is computed only if its tensor is given. It is shaped as its input, in fp16, bf16 or fp32.
struct AttentionGradArgs {
  AttentionArgs forward;  ///< The call as it ran, with `lse`. Its results are only read. Nothing in it is E4M3.
  Tensor grad_out;
  std::optional<Tensor> grad_lse{};  ///< fp32
  std::optional<Tensor> grad_q{};
  std::optional<Tensor> grad_k{};
  std::optional<Tensor> grad_v{};
  std::optional<Tensor> grad_sinks{};
  std::optional<Tensor> grad_mask{};
  bool deterministic = false;  ///< The same bits every time, which is slower.
};

/// Plans, or looks the plan up, and launches.
WARPFIT_API void attention(const AttentionArgs& args, Stream stream = nullptr);
WARPFIT_API void attention_backward(const AttentionGradArgs& args, Stream stream = nullptr);

/// What those would do on `device`, which need not be present. Reads no tensor's memory.
[[nodiscard]] WARPFIT_API Decision explain(const AttentionArgs& args, const Device& device = Device::current(),
                                           const Toolchain& toolchain = Toolchain::installed());
[[nodiscard]] WARPFIT_API Decision explain(const AttentionGradArgs& args, const Device& device = Device::current(),
                                           const Toolchain& toolchain = Toolchain::installed());

}  // namespace warpfit
