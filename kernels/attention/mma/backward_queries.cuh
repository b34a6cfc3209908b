#pragma once

#include "kernels/attention/mma/backward_job.cuh"
#include "kernels/parts/warp_product.cuh"

namespace warpfit::kernels {

/// A warp's piece of what one step adds to the queries' sums: the pairs' gradients, transposed, times the keys.
template <BackwardConfig C>
class QueryPiece {
 public:
  static constexpr int kAdditions = C.piece_rows() * C.piece_columns() / kWarp;

  template <class Job>
  __device__ __forceinline__ QueryPiece(const AttentionParams& p, const Job& job, const BackwardStep& step, u32 index) {
    constexpr u32 kDown = C.inner / C.piece_rows();
    const int row = static_cast<int>(index % kDown) * C.piece_rows();
    const int column = static_cast<int>(index / kDown) * C.piece_columns();
    multiply<C.outer>(
        sums_, SharedOperand<C.has, C.pairs(), Side::left, Lie::across>(shared_base() + C.pairs_offset(), 0, row),
        SharedOperand<C.has, C.outer_depth(), Side::right, Lie::across>(shared_base(), 0, column));
    const int place = (64 * (Sums::row(0) / 8)) + (4 * (Sums::row(0) % 8)) + Sums::place();
    // What lies past an end is zeros. They are added to the tile's start, since a test would become a branch.
    float* first = p.backward.grad_q_sums + (job.padded_row(p, step.head, step.first) * p.backward.sum_columns);
#pragma unroll
    for (int atom = 0; atom < Sums::kAtoms; ++atom) {
      const int own = row + (kRowAtom * atom);
      atoms_[atom] = first + ((own < job.inner().count - step.first ? own * p.backward.sum_columns : 0) +
                              (C.whole || column < p.head_size ? kRowAtom * column : 0) + place);
    }
  }

  /// Adds each lane's i-th sum. Together they fill a cache line, as `Recipe::sums_by_register` lays them out.
  __device__ __forceinline__ void add(int i) const {
    const int line = i / (2 * Sums::kPairs);
    const int pair = i / 2 % Sums::kPairs;
    atomicAdd(atoms_[line / 2] + ((kSecondLine * (line % 2)) + (128 * pair) + (32 * (i % 2))),
              sums_.at(line, pair, i % 2));
  }

  __device__ __forceinline__ void add_all() const {
#pragma unroll
    for (int i = 0; i < kAdditions; ++i) add(i);
  }

 private:
  using Sums = SumTile<C.has, C.piece_rows(), C.piece_columns()>;

  /// A lane's lines are 8 rows apart, or on the first tensor cores 2.
  static constexpr int kSecondLine = C.has.load_matrix ? 64 : 8;

  Sums sums_;
  float* atoms_[Sums::kAtoms];
};

/// The right operand of `Groups` x `Steps` fragments, which spreads a piece's additions over its product. In a row,
/// they would fill the queue that reads of shared memory wait in.
template <class Operand, class Piece, int Groups, int Steps>
struct WhileAdding : Operand {
  Piece piece;

  [[nodiscard]] __device__ __forceinline__ auto fragment(int group, int step) const {
    const auto loaded = Operand::fragment(group, step);
    const int turn = (step * Groups) + group;
#pragma unroll
    for (int i = 0; i < Piece::kAdditions; ++i) {
      if (i * Groups * Steps / Piece::kAdditions == turn) piece.add(i);
    }
    // Or the compiler would gather them again.
    if (turn % 4 == 3) __syncwarp();
    return loaded;
  }
};

}  // namespace warpfit::kernels
