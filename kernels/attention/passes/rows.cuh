#pragma once

#include "kernels/attention/passes/octet.cuh"
#include "kernels/attention/scoring.cuh"

// The passes of a backward call over its queries.
namespace warpfit::kernels {

/// The 16 rows of one head that a thread shares with its neighbours. The slots of tiles so tall number the atoms of
/// `BackwardParams`' rows.
struct RowAtom {
  OuterTile tile;
  u32 head;
  i64 first;  ///< In the arrays of `BackwardParams`; -1 past the last atom.

  __device__ __forceinline__ static RowAtom at(const RowParams& p) {
    const auto index = static_cast<u32>(index_in_pass() / kAtomThreads);
    const u32 slot = index / p.heads;
    const u32 head = index % p.heads;
    const i64 row = i64{slot} * kRowAtom;
    if (row >= p.backward.padded_rows) return {{}, head, -1};
    return {OuterTile::at(p.sequences, static_cast<int>(slot), kRowAtom, false), head,
            (head * p.backward.padded_rows) + row};
  }

  [[nodiscard]] __device__ __forceinline__ i64 row_in(const Grid& grid, int row) const {
    return grid.offset(tile.sequence.index, head, tile.sequence.queries.first + tile.first + row);
  }
};

/// Finds each query's shift and mean, and clears the sums. Rows of padding get those of a query that keeps no key.
/// A row has at most `Rounds` x 64 columns.
template <Features F, Access Out, Access GradOut, int Rounds>
struct PrepareRows {
  __device__ __forceinline__ static void run(const RowParams& p) {
    // One block still waits, so that this kernel's end means the map's too.
    if (!p.beside_map || blockIdx.x == gridDim.x - 1) wait_for_previous_kernel<F.dependent_launch>();
    let_next_kernel_start<F.dependent_launch>();
    const RowAtom atom = RowAtom::at(p);
    if (atom.first >= 0) find_statistics(p, atom);
#pragma unroll 1
    for (u64 i = index_in_pass(); i < p.sum_vectors; i += u64{gridDim.x} * kPassThreads) {
      static_cast<uint4*>(p.sums)[i] = {};
    }
  }

 private:
  static constexpr int kLanes = kAtomThreads / kRowAtom;

  __device__ __forceinline__ static void find_statistics(const RowParams& p, const RowAtom& atom) {
    const int row = static_cast<int>(threadIdx.x) / kLanes % kRowAtom;
    const int lane = static_cast<int>(threadIdx.x) % kLanes;
    const Grid& grad_out = p.backward.grad_out;
    float lse = -infinity();
    float mean = 0;
    if (row < atom.tile.rows && !atom.tile.sequence.is_stray(p.sequences)) {
      lse = static_cast<const float*>(p.lse.data)[atom.row_in(p.lse, row)];
      if (lane == 0 && p.grad_lse.data != nullptr)
        mean = -static_cast<const float*>(p.grad_lse.data)[atom.row_in(p.grad_lse, row)];
#pragma unroll(Out.vectors ? Rounds : 1)
      for (int round = 0; round < Rounds; ++round) {
        const int column = ((round * kLanes) + lane) * kOctet;
        const Octet out = load_octet<Out>(p.out, atom.row_in(p.out, row), column, p.value_size);
        const Octet gradient = load_octet<GradOut>(grad_out, atom.row_in(grad_out, row), column, p.value_size);
#pragma unroll
        for (int i = 0; i < kOctet; ++i) mean += out.at[i] * gradient.at[i];
      }
    }
#pragma unroll
    for (int lanes = 1; lanes < kLanes; lanes *= 2) mean += __shfl_xor_sync(kAllLanes, mean, lanes);
    if (lane != 0) return;
    // The gradient by the LSE of a query with no key is often NaN, and must reach nothing.
    const bool is_idle = lse == -infinity();
    p.backward.shifts[atom.first + row] = is_idle ? infinity() : lse * p.shift_unit;
    p.backward.means[atom.first + row] = is_idle ? 0 : mean;
  }
};

/// Scales the queries' sums into `grad_q`. A thread takes an octet of two rows that are 8 apart.
template <Features F, Access To, bool ByRegister>
struct FinishQueries {
  __device__ __forceinline__ static void run(const RowParams& p) {
    take_turn<F>();
    const RowAtom atom = RowAtom::at(p);
    const int row = static_cast<int>(threadIdx.x) % 8;
    if (atom.first < 0 || row >= atom.tile.rows) return;
    const BackwardParams& b = p.backward;
    constexpr int kStep = kAtomThreads / 8 * kOctet;
#pragma unroll 1
    for (int column = static_cast<int>(threadIdx.x) / 8 * kOctet % kStep; column < p.head_size; column += kStep) {
      const float* sums = b.grad_q_sums + (atom.first * b.sum_columns) + (column * kRowAtom);
      Quad quads[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        quads[i] =
            decode(Type::fp32, fetch_packed<4>(sums + (ByRegister ? (32 * i) + (4 * row) : (16 * row) + (4 * i))));
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Octet octet{};
#pragma unroll
        for (int i = 0; i < kOctet; ++i) {
          const int lane = i / 2;
          const int sum = (2 * half) + (i % 2);
          octet.at[i] = p.scale * (ByRegister ? quads[sum].at[lane] : quads[lane].at[sum]);
        }
        if (row + (8 * half) < atom.tile.rows) {
          store_octet<F, To>(b.grad_q, atom.row_in(b.grad_q, row + (8 * half)), column, p.head_size, octet);
        }
      }
    }
  }
};

/// A sink is a key whose value is zero. One block sums a head's gradient, in a fixed order.
template <Features F>
struct SinkGradients {
  __device__ __forceinline__ static void run(const RowParams& p) {
    __shared__ float by_warp[kSinkThreads / kWarp];
    take_turn<F>();
    const BackwardParams& b = p.backward;
    const float sink = load_float(p.sinks, p.sinks.offset(0, blockIdx.x)) * p.shift_unit;
    const float unit = kLog2E / p.shift_unit;
    const i64 first = blockIdx.x * b.padded_rows;
    float sum = 0;
#pragma unroll 2
    for (i64 row = kQuad * i64{threadIdx.x}; row < b.padded_rows; row += i64{kQuad} * kSinkThreads) {
      const Quad shifts = decode(Type::fp32, fetch_packed<4>(b.shifts + first + row));
      const Quad means = decode(Type::fp32, fetch_packed<4>(b.means + first + row));
#pragma unroll
      for (int i = 0; i < kQuad; ++i) sum -= fast_exp2((sink - shifts.at[i]) * unit) * means.at[i];
    }
    sum = sum_of_warp(sum);
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = sum;
    __syncthreads();
    sum = sum_of_warp(by_warp[threadIdx.x % kWarp]);
    if (threadIdx.x == 0) store_floats(row_at(p.grad_sinks, p.grad_sinks.offset(0, blockIdx.x)), {0, 0, 1}, {{sum}});
  }

 private:
  __device__ __forceinline__ static float sum_of_warp(float value) {
#pragma unroll
    for (int lanes = 1; lanes < kWarp; lanes *= 2) value += __shfl_xor_sync(kAllLanes, value, lanes);
    return value;
  }
};

}  // namespace warpfit::kernels
