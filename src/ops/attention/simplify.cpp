#include "ops/attention/simplify.hpp"

#include <algorithm>

#include "expr/patterns.hpp"

namespace warpfit::ops {
namespace {

void adopt_band(AttentionCall& call) {
  const expr::Band band = expr::band_of(*call.mask_mod);
  const bool ragged = call.q_offsets || call.kv_offsets || call.kv_lengths;
  const std::int64_t spare_keys = call.kv_capacity() - call.q.rows();
  if (call.left == kUnbounded && call.right == kUnbounded && !call.alibi_slopes) {
    const bool at_the_end = !ragged && spare_keys != 0 && (band.highest == spare_keys || band.lowest > 0);
    call.alignment = at_the_end ? Alignment::bottom_right : Alignment::top_left;
  }
  if (ragged && call.alignment == Alignment::bottom_right) return;

  const std::int64_t shift = call.alignment == Alignment::top_left ? 0 : spare_keys;
  const std::int64_t left = band.lowest ? shift - *band.lowest : kUnbounded;
  const std::int64_t right = band.highest ? *band.highest - shift : kUnbounded;
  // A window always holds the query's own place.
  call.left = std::clamp<std::int64_t>(left, 0, call.left);
  call.right = std::clamp<std::int64_t>(right, 0, call.right);
  if (band.is_all && left >= 0 && right >= 0) call.mask_mod = nullptr;
}

}  // namespace

AttentionCall simplified(AttentionCall call) {
  // A full block overrules the function.
  if (call.mask_mod && !call.blocks) adopt_band(call);
  const bool modified_before =
      call.softcap > 0 || call.alibi_slopes || (call.mask && call.mask->dtype != DType::boolean);
  if (call.score_mod && !modified_before) {
    if (const std::optional<double> cap = expr::soft_cap_of(*call.score_mod)) {
      call.softcap = *cap;
      call.score_mod = nullptr;
    }
  }
  return call;
}

}  // namespace warpfit::ops
