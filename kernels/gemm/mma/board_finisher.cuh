#pragma once

#include "kernels/gemm/mma/rows.cuh"
#include "kernels/parts/fp8_rounding.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/shared.cuh"

namespace warpfit::kernels {

/// Turns a warp's sums into outputs. They cross a board in shared memory, so that a lane gets a run of neighbours and
/// the epilogue, which is known only at run time, stands once in the code.
template <Features F, SumsBoard B>
class BoardFinisher {
 public:
  /// `weight` starts at the warp's first row. The bias starts on its way here.
  __device__ __forceinline__ BoardFinisher(const MmaParams& params, const TileRows& weight, u32 board)
      : p_(params.epilogue), whole_runs_(params.whole_runs), first_column_(weight.first), board_(board) {
#pragma unroll
    for (int i = 0; i < kBiases; ++i) {
      const Place place{0, weight.in_operand(lane_index() + (i * kWarp)), 1};
      bias_[i] = p_.bias.data == nullptr ? 0 : fetch(p_.bias, place).word[0];
    }
  }

  __device__ __forceinline__ void post_bias() const {
    if (p_.bias.data == nullptr) return;
#pragma unroll
    for (int i = 0; i < kBiases; ++i) {
      const int row = lane_index() + (i * kWarp);
      if (row < B.width) post_one(B.tokens, row, decode(p_.bias.type, {{bias_[i]}}).at[0]);
    }
  }

  /// Finishes a warp's sums, whose first token is row `first_row` of `out`, a board at a time.
  template <class Sums>
  __device__ __forceinline__ void run(const Sums& sums, int first_row) const {
    post_bias();
#pragma unroll 1
    for (int token = 0; token < Sums::kTokens && first_row + token < p_.rows; token += B.tokens) {
      post<0, Sums::kTokens>(sums, token);
      __syncwarp();
      finish(first_row + token);
      __syncwarp();
    }
  }

  /// Posts the board that starts at `token`. Registers cannot be indexed, so this searches for the code that does it.
  template <int First, int Count, class Sums>
  __device__ __forceinline__ void post(const Sums& sums, int token) const {
    if constexpr (Count == B.tokens) {
      sums.template for_each<Count>(First, [&](int at, int row, float sum) { post_one(at, row, sum); });
    } else if (token < First + (Count / 2)) {
      post<First, Count / 2>(sums, token);
    } else {
      post<First + (Count / 2), Count / 2>(sums, token);
    }
  }

  /// Finishes the board, whose first token is row `first_row` of `out`. `Boards` warps whose boards follow each other
  /// add them up, in a fixed order, and share the work; this is the `rank`-th.
  template <int Boards = 1>
  __device__ __forceinline__ void finish(int first_row, int rank = 0) const {
    // A lane takes two runs: a gate's halves, or two of `out` that lie half a board apart.
    const int place = lane_index() % kLanesPerToken;
    const int column = first_column_ + (place * kRun);
    const u32 source = board_ - (rank * B.bytes()) + (place * (p_.gated ? 32 : 16));
    const u32 second = p_.gated ? 16 : 16 * kLanesPerToken;
#pragma unroll 1
    for (int first = rank * kTokensAtOnce; first < B.tokens; first += Boards * kTokensAtOnce) {
      const int token = first + (lane_index() / kLanesPerToken);
      if (B.tokens % kTokensAtOnce != 0 && token >= B.tokens) break;
      const u32 sums = source + (token * B.row_bytes());
      Run runs[2] = {run_at(sums), run_at(sums + second)};
#pragma unroll 4
      for (int board = 1; board < Boards; ++board) add(runs, sums + (board * B.bytes()), second);
      if (p_.bias.data != nullptr) add(runs, source + (B.tokens * B.row_bytes()), second);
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

  __device__ __forceinline__ void post_one(int token, int row, float sum) const {
    const u32 column = row;
    store_shared(
        board_ + (token * B.row_bytes()) + (column / 4 % 2 * B.half_bytes()) + (column / kRun * 16) + (column % 4 * 4),
        sum);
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
    if (p_.activation != Activation::none) {
#pragma unroll
      for (int kind = 1; kind <= static_cast<int>(Activation::clamped_swiglu); ++kind) {
        if (kind != static_cast<int>(p_.activation)) continue;
        activate_run(static_cast<Activation>(kind), runs[0]);
        if (!p_.gated) activate_run(static_cast<Activation>(kind), runs[1]);
#pragma unroll
        for (float& value : runs[1].at) value = p_.gated ? gate_factor(static_cast<Activation>(kind), value) : value;
      }
    }
    if (!p_.gated) return;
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
    const bool inside[2] = {column < columns, !p_.gated && column + (B.width / 2) < columns};
    if (p_.residual.data != nullptr) {
      u32 bits[2][4]{};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load_words_if(bits[i], inside[i], vector_of(p_.residual, row, column) + (i * kLanesPerToken));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float addends[kRun];
        widen_eight<T>({bits[i][0], bits[i][1], bits[i][2], bits[i][3]}, addends);
#pragma unroll
        for (int j = 0; j < kRun; ++j) runs[i].at[j] += addends[j];
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto pair = [&](int j) {
        return narrow_pair<T, F.bf16_tensor_cores>(runs[i].at[2 * j], runs[i].at[(2 * j) + 1]);
      };
      const u32 words[4] = {pair(0), pair(1), pair(2), pair(3)};
      store_words_if(inside[i], vector_of(p_.out, row, column) + (i * kLanesPerToken), words);
    }
  }

  __device__ __forceinline__ void write_runs(Run (&runs)[2], int row, int column) const {
    if (whole_runs_) {
      if constexpr (F.bf16_tensor_cores) {
        if (p_.out.type == Type::bf16) return write_vectors<Type::bf16>(runs, row, column);
      }
      return write_vectors<Type::fp16>(runs, row, column);
    }
    if (row >= p_.rows) return;
    // The values move down a quad at a time, since registers cannot be indexed.
#pragma unroll 1
    for (int quad = 0; quad < (p_.gated ? 2 : 4); ++quad) {
      const Place place = place_at(row, column + (quad % 2 * kQuad) + (quad / 2 * B.width / 2), p_.columns);
      Quad values{{runs[0].at[0], runs[0].at[1], runs[0].at[2], runs[0].at[3]}};
      add_if_present(values, p_.residual, place);
      store_floats(p_.out, place, values);
#pragma unroll
      for (int i = kQuad; i < 2 * kRun; ++i) {
        runs[(i - kQuad) / kRun].at[(i - kQuad) % kRun] = runs[i / kRun].at[i % kRun];
      }
    }
  }

  Epilogue p_;
  bool whole_runs_;
  int first_column_;
  u32 board_;
  u32 bias_[kBiases];
};

}  // namespace warpfit::kernels
