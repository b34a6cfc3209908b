#pragma once

#include "kernels/attention/params.hpp"

// What the host tells the passes that run before and after an attention kernel.
namespace warpfit::kernels {

inline constexpr int kPassThreads = 256;
/// A pass's thread takes this many neighbouring columns at once.
inline constexpr int kOctet = 8;

/// What is compiled in of a grid. With `vectors` its octets are whole, contiguous, aligned and of `type`. Without, its
/// type and strides are read at run time.
struct Access {
  bool vectors = false;
  Type type = Type::fp32;
  bool operator==(const Access&) const = default;
};

/// The octets that a pass writes.
struct Extent {
  u64 count;
  u32 heads;
  u32 rows;
  u32 octets;  ///< Of a row.
};

/// `to` is the sum of `batch_parts` x `head_parts` neighbouring planes of `from`, and zeros past its columns.
struct ConvertParams {
  Grid from;
  Grid to;
  Extent extent;
  int from_columns;
  int to_columns;
  int batch_parts;
  int head_parts;
};

/// `out`, `lse` and `max_scores`, of which the last two may be null.
struct ResultGrids {
  Grid out;
  Grid lse;
  Grid max_scores;
};

struct MergeParams {
  ResultGrids parts;
  ResultGrids whole;
  Grid sinks;
  SequenceParams sequences;
  Extent extent;
  int columns;
  int splits;
  int sharers;  ///< How many neighbouring lanes divide an octet's parts among them: a power of two.
};

/// A lane of the merge loads this many parts before it waits for any.
inline constexpr int kPartsInFlight = 4;

/// So many neighbouring lanes of the transposition take neighbouring atoms of keys.
inline constexpr int kAtomsAbreast = 4;

struct TransposeParams {
  Grid from;
  Grid to;
  SequenceParams sequences;
  Extent extent;  ///< A row is `kAtomsAbreast` atoms of keys, and each of its octets counts once for each.
  int atoms;
};

/// For the passes of a backward call that go over the atoms of `BackwardParams`' rows.
struct RowParams {
  BackwardParams backward;
  SequenceParams sequences;
  Grid out;
  Grid lse;
  Grid grad_lse;
  Grid sinks;
  Grid grad_sinks;
  void* sums;  ///< All that must start at zero.
  u64 sum_vectors;
  u32 heads;
  int head_size;
  int value_size;
  float scale;
  float shift_unit;  ///< Turns an LSE into a shift.
  /// The kernel before is a tile map's, which has itself waited, and of which this pass reads nothing.
  bool beside_map;
};

/// The threads that share an atom of rows.
inline constexpr int kAtomThreads = kRowAtom * 8;
inline constexpr int kSinkThreads = 1024;

}  // namespace warpfit::kernels
