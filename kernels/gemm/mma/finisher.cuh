#pragma once

#include "kernels/gemm/mma/rows.cuh"
#include "kernels/parts/fp8_rounding.cuh"
#include "kernels/ptx/shared.cuh"

namespace warpfit::kernels {

/// Turns a warp's sums into outputs. They cross a board in shared memory, so that a lane gets a run of neighbours and
/// the epilogue, which is known only at run time, stands once in the code.
template <Features F, SumsBoard B>
class BoardFinisher {
 public:
  /// `weight` starts at the warp's first row. The bias is fetched here, long before it is needed if the caller likes.
  __device__ __forceinline__ BoardFinisher(const MmaParams& params, const TileRows& weight, u32 board)
      : p_(params.epilogue), whole_runs_(params.whole_runs), first_column_(weight.first), board_(board) {
#pragma unroll
    for (int i = 0; i < kBiases; ++i) {
      const Place place{0, weight.in_operand(lane_index() + (i * kWarp)), 1};
      bias_[i] = p_.bias.data == nullptr ? 0 : fetch(p_.bias, place).word[0];
    }
  }

  __device__ __forceinline__ void post_bias() const {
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

  /// Finishes the board, whose first token is row `first_row` of `out`. `Boards` warps whose boards follow each other
  /// add them up, in a fixed order, and share the work; this is the `rank`-th.
  template <int Boards = 1>
  __device__ __forceinline__ void finish(int first_row, int rank = 0) const {
    const int runs = p_.gated ? kRuns / 2 : kRuns;
    const int run = lane_index() & (runs - 1);
    const int column = first_column_ + (run * kRun);
    const int tokens_at_once = p_.gated ? 2 * kWarp / kRuns : kWarp / kRuns;
    const int tokens = column < p_.columns ? min(B.tokens, static_cast<int>(p_.rows) - first_row) : 0;
    const u32 source = board_ - (rank * B.bytes()) + (run * (p_.gated ? 32 : 16));
    const Run biases[2] = {run_at(source + (B.tokens * B.row_bytes())),
                           run_at(source + (B.tokens * B.row_bytes()) + (p_.gated ? 16 : 0))};
#pragma unroll 1
    for (int token = (rank * tokens_at_once) + (lane_index() * tokens_at_once / kWarp); token < tokens;
         token += Boards * tokens_at_once) {
      const u32 row = source + (token * B.row_bytes());
      Run values = total<Boards>(row, biases[0]);
      apply_activation(values);
      if (p_.gated) {
        const Run second = total<Boards>(row + 16, biases[1]);
#pragma unroll
        for (int i = 0; i < kRun; ++i) values.at[i] *= second.at[i];
      }
      write_run(values, first_row + token, column);
    }
  }

 private:
  static constexpr int kRuns = B.width / kRun;
  static constexpr int kBiases = ceil_div(B.width, kWarp);

  struct Run {
    float at[kRun];
  };

  __device__ __forceinline__ static Run run_at(u32 address) {
    const float4 low = load_shared_float4(address);
    const float4 high = load_shared_float4(address + B.half_bytes());
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  template <int Boards>
  __device__ __forceinline__ static Run total(u32 address, Run sums) {
#pragma unroll 4
    for (int board = 0; board < Boards; ++board) {
      const Run part = run_at(address + (board * B.bytes()));
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums.at[i] += part.at[i];
    }
    return sums;
  }

  __device__ __forceinline__ void apply_activation(Run& values) const {
    if (p_.activation == Activation::none) return;
#pragma unroll
    for (int kind = 1; kind <= static_cast<int>(Activation::relu); ++kind) {
      if (kind != static_cast<int>(p_.activation)) continue;
#pragma unroll
      for (float& value : values.at) value = activate(static_cast<Activation>(kind), value);
    }
  }

  template <Type T>
  __device__ __forceinline__ void write_vector(Run values, int row, int column) const {
    const auto vector_of = [&](const TypedView& view) {
      return reinterpret_cast<uint4*>(static_cast<u16*>(view.data) + (row * view.row_stride) + column);
    };
    if (p_.residual.data != nullptr) {
      float residual[kRun];
      widen_eight<T>(*vector_of(p_.residual), residual);
#pragma unroll
      for (int i = 0; i < kRun; ++i) values.at[i] += residual[i];
    }
    const auto pair = [&](int i) {
      return narrow_pair<T, F.bf16_tensor_cores>(values.at[2 * i], values.at[(2 * i) + 1]);
    };
    *vector_of(p_.out) = {pair(0), pair(1), pair(2), pair(3)};
  }

  __device__ __forceinline__ void write_run(const Run& values, int row, int column) const {
    if (whole_runs_) {
      if constexpr (F.bf16_tensor_cores) {
        if (p_.out.type == Type::bf16) return write_vector<Type::bf16>(values, row, column);
      }
      return write_vector<Type::fp16>(values, row, column);
    }
    const float (&v)[kRun] = values.at;
#pragma unroll 1
    for (int offset = 0; offset < kRun; offset += kQuad) {
      const Place place = place_at(row, column + offset, p_.columns);
      Quad quad = offset == 0 ? Quad{{v[0], v[1], v[2], v[3]}} : Quad{{v[4], v[5], v[6], v[7]}};
      add_if_present(quad, p_.residual, place);
      store_floats(p_.out, place, quad);
    }
  }

  const Epilogue& p_;
  bool whole_runs_;
  int first_column_;
  u32 board_;
  u32 bias_[kBiases];
};

}  // namespace warpfit::kernels
