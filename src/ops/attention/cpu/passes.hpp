#pragma once

#include <cstdint>
#include <span>

#include "ops/attention/cpu/sequence.hpp"

namespace warpfit::ops::cpu {

void attend(const AttentionCall& call);
void differentiate(const AttentionCall& call);

/// Up to `kTileQueries` queries of one sequence and head.
struct Piece {
  std::int64_t sequence = 0;
  std::int64_t head = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
  bool operator==(const Piece&) const = default;
};

/// The same as if the call had no other queries. Results that these do not reach may be left as they are.
void attend_pieces(const AttentionCall& call, std::span<const Piece> pieces);
void differentiate_pieces(const AttentionCall& call, std::span<const Piece> pieces);

}  // namespace warpfit::ops::cpu
