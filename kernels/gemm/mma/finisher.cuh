#pragma once

#include "kernels/gemm/mma/rows.cuh"
#include "kernels/parts/fp8_rounding.cuh"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/shared.cuh"

namespace warpfit::kernels {

/// Turns a warp's sums into outputs. They cross a board in shared memory, so that a lane gets a run of neighbours and
/// the epilogue, which may be known only at run time, stands once in the code.
template <Features F, SumsBoard B, KnownEpilogue E = KnownEpilogue{}>
class BoardFinisher {
 public:
  /// `weight` starts at the warp's first row. The bias is fetched here, long before it is needed if the caller likes.
  __device__ __forceinline__ BoardFinisher(const MmaParams& params, const TileRows& weight, u32 board)
      : p_(params.epilogue), whole_runs_(E.known || params.whole_runs), first_column_(weight.first), board_(board) {
#pragma unroll
    for (int i = 0; i < kBiases; ++i) {
      const Place place{0, weight.in_operand(lane_index() + (i * kWarp)), 1};
      bias_[i] = !has_bias() ? 0 : fetch(p_.bias, place).word[0];
    }
  }

  __device__ __forceinline__ void post_bias() const {
    if (!has_bias()) return;
#pragma unroll
    for (int i = 0; i < kBiases; ++i) {
      const int row = lane_index() + (i * kWarp);
      if (row < B.width) post(B.tokens, row, decode(p_.bias.type, {{bias_[i]}}).at[0]);
    }
  }

  __device__ __forceinline__ void post(int token, int row, float sum) const {
    const u32 column = row;
    store_shared(
        board_ + (token * B.row_bytes()) + (column / 4 % 2 * B.half_bytes()) + (column / kRun * 16) + (column % 4 * 4),
        sum);
  }

  /// Starts the residual of `Tokens` rows on its way to L2.
  template <int Tokens>
  __device__ __forceinline__ void prefetch_residual(int first_row) const {
    if (!whole_runs_ || !has_residual() || first_column_ >= p_.columns) return;
#pragma unroll
    for (int i = 0; i < Tokens; i += kWarp) {
      const int row = first_row + i + lane_index();
      if (row < p_.rows) prefetch_line(vector_of(p_.residual, row, first_column_));
    }
  }

  /// Finishes the board, whose first token is row `first_row` of `out`. `Boards` warps whose boards follow each other
  /// add them up, in a fixed order, and share the work; this is the `rank`-th.
  template <int Boards = 1>
  __device__ __forceinline__ void finish(int first_row, int rank = 0) const {
    // A lane takes two runs: a gate's halves, or two of `out` that lie half a board apart.
    const int place = lane_index() % kLanesPerToken;
    const int column = first_column_ + (place * kRun);
    const u32 source = board_ - (rank * B.bytes()) + (place * (gated() ? 32 : 16));
    const u32 second = gated() ? 16 : 16 * kLanesPerToken;
#pragma unroll 1
    for (int first = rank * kTokensAtOnce; first < B.tokens; first += Boards * kTokensAtOnce) {
      const int token = first + (lane_index() / kLanesPerToken);
      if (B.tokens % kTokensAtOnce != 0 && token >= B.tokens) break;
      const u32 sums = source + (token * B.row_bytes());
      Run runs[2] = {run_at(sums), run_at(sums + second)};
#pragma unroll 4
      for (int board = 1; board < Boards; ++board) add(runs, sums + (board * B.bytes()), second);
      if (has_bias()) add(runs, source + (B.tokens * B.row_bytes()), second);
      activate_and_gate(runs);
      write_runs(runs, first_row + token, column);
    }
  }

 private:
  static constexpr int kLanesPerToken = B.width / (2 * kRun);
  static constexpr int kTokensAtOnce = kWarp / kLanesPerToken;
  static constexpr int kBiases = ceil_div(B.width, kWarp);

  struct Run {
    float at[kRun];
  };

  [[nodiscard]] __device__ __forceinline__ bool gated() const { return E.known ? E.is.gated : p_.gated; }
  [[nodiscard]] __device__ __forceinline__ Activation activation() const {
    return E.known ? E.is.activation : p_.activation;
  }
  [[nodiscard]] __device__ __forceinline__ bool has_bias() const {
    return E.known ? E.is.has_bias : p_.bias.data != nullptr;
  }
  [[nodiscard]] __device__ __forceinline__ bool has_residual() const {
    return E.known ? E.is.has_residual : p_.residual.data != nullptr;
  }

  __device__ __forceinline__ static Run run_at(u32 address) {
    const float4 low = load_shared_float4(address);
    const float4 high = load_shared_float4(address + B.half_bytes());
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  __device__ __forceinline__ static void add(Run (&runs)[2], u32 address, u32 second) {
    const Run addends[2] = {run_at(address), run_at(address + second)};
#pragma unroll
    for (int i = 0; i < 2 * kRun; ++i) runs[i / kRun].at[i % kRun] += addends[i / kRun].at[i % kRun];
  }

  __device__ __forceinline__ void activate_and_gate(Run (&runs)[2]) const {
    if (activation() != Activation::none) {
#pragma unroll
      for (int kind = 1; kind <= static_cast<int>(Activation::relu); ++kind) {
        if (kind != static_cast<int>(activation())) continue;
        activate_run(static_cast<Activation>(kind), runs[0]);
        if (!gated()) activate_run(static_cast<Activation>(kind), runs[1]);
      }
    }
    if (!gated()) return;
#pragma unroll
    for (int i = 0; i < kRun; ++i) runs[0].at[i] *= runs[1].at[i];
  }

  __device__ __forceinline__ static void activate_run(Activation activation, Run& run) {
#pragma unroll
    for (float& value : run.at) value = activate(activation, value);
  }

  __device__ __forceinline__ static uint4* vector_of(const TypedView& view, int row, int column) {
    return reinterpret_cast<uint4*>(static_cast<u16*>(view.data) + (row * view.row_stride) + column);
  }

  template <Type T>
  __device__ __forceinline__ void write_vectors(Run (&runs)[2], int row, int column) const {
    const int columns = row < static_cast<int>(p_.rows) ? static_cast<int>(p_.columns) : 0;
    const bool inside[2] = {column < columns, !gated() && column + (B.width / 2) < columns};
    if (has_residual()) {
      const uint4* residual = vector_of(p_.residual, row, column);
      const uint4 bits[2] = {load_vector_if<Reuse::by_others>(inside[0], residual),
                             load_vector_if<Reuse::by_others>(inside[1], residual + kLanesPerToken)};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float addends[kRun];
        widen_eight<T>(bits[i], addends);
#pragma unroll
        for (int j = 0; j < kRun; ++j) runs[i].at[j] += addends[j];
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto pair = [&](int j) {
        return narrow_pair<T, F.bf16_tensor_cores>(runs[i].at[2 * j], runs[i].at[(2 * j) + 1]);
      };
      store_vector_if(inside[i], vector_of(p_.out, row, column) + (i * kLanesPerToken),
                      {pair(0), pair(1), pair(2), pair(3)});
    }
  }

  __device__ __forceinline__ void write_runs(Run (&runs)[2], int row, int column) const {
    if (whole_runs_) {
      if constexpr (F.bf16_tensor_cores) {
        if ((E.known ? E.is.out : p_.out.type) == Type::bf16) return write_vectors<Type::bf16>(runs, row, column);
      }
      return write_vectors<Type::fp16>(runs, row, column);
    }
    if (row >= p_.rows) return;
    // The values move down a quad at a time, since registers cannot be indexed.
#pragma unroll 1
    for (int quad = 0; quad < (gated() ? 2 : 4); ++quad) {
      const Place place = place_at(row, column + (quad % 2 * kQuad) + (quad / 2 * B.width / 2), p_.columns);
      Quad values{{runs[0].at[0], runs[0].at[1], runs[0].at[2], runs[0].at[3]}};
      add_if_present(values, p_.residual, place);
      store_floats(p_.out, place, values);
#pragma unroll
      for (int i = kQuad; i < 2 * kRun; ++i)
        runs[(i - kQuad) / kRun].at[(i - kQuad) % kRun] = runs[i / kRun].at[i % kRun];
    }
  }

  const Epilogue& p_;
  bool whole_runs_;
  int first_column_;
  u32 board_;
  u32 bias_[kBiases];
};

}  // namespace warpfit::kernels
