#pragma once

#include "kernels/built_in/quad_access.hpp"
#include "kernels/parts/divisor.hpp"

// Rotary embedding. A seat is one thread's work: the same few pairs of a few heads of one token.
namespace warpfit::kernels {

inline constexpr int kRotaryThreads = 128;
inline constexpr int kHeadsPerSeat = 2;
/// The axes that count tokens, innermost first.
inline constexpr int kRotaryAxes = 6;

/// What a compiled kernel has as constants.
struct RotaryForm {
  Type values;
  Type angles;
  bool interleaved;
};

struct RotaryView {
  void* data;
  i64 row_stride;  ///< To the next head, or the next position of a table.
  i64 column_stride;
  i64 token_strides[kRotaryAxes];
};

struct RotaryPart {
  RotaryView x;
  RotaryView out;
  u32 heads;
  u32 slots;  ///< Slot s has heads s, s + slots and so on.
};

struct RotaryParams {
  RotaryForm form;
  bool wide_positions;
  int axes;
  u32 pairs;
  u32 columns;  ///< That are written: a whole head, or only its pairs if the rest is in place already.
  float sine_sign;
  u32 last_position;
  u32 first_token;
  u32 seats;           ///< Of this launch: below 2^31.
  u32 turning_pieces;  ///< The others are copied.
  Divisor pieces;      ///< Of a head.
  Divisor slots;       ///< Of both parts.
  Divisor sizes[kRotaryAxes];
  RotaryView cos;
  RotaryView sin;
  RotaryView positions;
  RotaryPart parts[2];
};

struct Token {
  u32 at[kRotaryAxes];
  int axes;

  WARPFIT_PORTABLE static Token numbered(const RotaryParams& p, u32 number) {
    Token token{{}, p.axes};
    WARPFIT_UNROLL
    for (int axis = 0; axis < kRotaryAxes && axis < p.axes; ++axis) {
      const Divisor::Division division = p.sizes[axis].divide(number);
      token.at[axis] = division.remainder;
      number = division.quotient;
    }
    return token;
  }

  [[nodiscard]] WARPFIT_PORTABLE i64 offset_in(const RotaryView& view) const {
    i64 offset = 0;
    WARPFIT_UNROLL
    for (int axis = 0; axis < kRotaryAxes && axis < axes; ++axis) offset += at[axis] * view.token_strides[axis];
    return offset;
  }

  [[nodiscard]] WARPFIT_PORTABLE TypedView matrix_in(const RotaryView& view, Type type) const {
    return advanced({view.data, view.row_stride, view.column_stride, type}, offset_in(view));
  }
};

WARPFIT_PORTABLE i64 position_at(const RotaryParams& p, i64 offset) {
  if (p.positions.data == nullptr) return 0;
  const i64 position = p.wide_positions ? static_cast<const i64*>(p.positions.data)[offset]
                                        : static_cast<const int*>(p.positions.data)[offset];
  return position < 0 ? 0 : smaller(position, p.last_position);
}

/// `halves` has a value of each pair in either half, or else neighbouring pairs, one half after the other.
template <int Width, class Values>
WARPFIT_PORTABLE void turn_pairs(Values (&halves)[2], const Values& cos, const Values& sin, bool interleaved) {
  const Values old[2]{halves[0], halves[1]};
  const auto turn = [&](int pair, int first, int second) {
    const float a = old[first / Width].at[first % Width];
    const float b = old[second / Width].at[second % Width];
    halves[first / Width].at[first % Width] = (a * cos.at[pair]) - (b * sin.at[pair]);
    halves[second / Width].at[second % Width] = (b * cos.at[pair]) + (a * sin.at[pair]);
  };
  WARPFIT_UNROLL
  for (int pair = 0; pair < Width; ++pair) {
    if (interleaved) {
      turn(pair, 2 * pair, (2 * pair) + 1);
    } else {
      turn(pair, pair, Width + pair);
    }
  }
}

template <class Access>
WARPFIT_PORTABLE void rotate_seat(const RotaryParams& p, RotaryForm form, u32 seat) {
  constexpr u32 kWidth = Access::kWidth;
  if (seat >= p.seats) return;
  const auto [line, piece] = p.pieces.divide(seat);
  const auto [number, either_slot] = p.slots.divide(line);
  const bool in_second = either_slot >= p.parts[0].slots;
  const RotaryPart& part = p.parts[in_second ? 1 : 0];
  const u32 slot = either_slot - (in_second ? p.parts[0].slots : 0);

  const bool turns = piece < p.turning_pieces;
  const bool apart = turns && !form.interleaved;
  const u32 first =
      turns ? piece * kWidth * (apart ? 1 : 2) : (2 * p.pairs) + ((piece - p.turning_pieces) * 2 * kWidth);
  const u32 end = turns ? 2 * p.pairs : p.columns;
  const u32 starts[2]{first, first + (apart ? p.pairs : kWidth)};
  const u32 ends[2]{apart ? p.pairs : end, end};

  const Token token = Token::numbered(p, p.first_token + number);
  const TypedView x = token.matrix_in(part.x, form.values);
  const TypedView out = token.matrix_in(part.out, form.values);
  const TypedView cosines = token.matrix_in(p.cos, form.angles);
  const TypedView sines = token.matrix_in(p.sin, form.angles);
  const i64 position_offset = token.offset_in(p.positions);
  Access::take_turn();

  typename Access::Raw raw[kHeadsPerSeat][2];
  WARPFIT_UNROLL
  for (u32 i = 0; i < kHeadsPerSeat; ++i) {
    const u32 head = slot + (i * part.slots);
    WARPFIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      raw[i][half] = Access::fetch(row_of(x, head), starts[half], head < part.heads ? ends[half] : starts[half]);
    }
  }
  const i64 position = position_at(p, position_offset);
  const auto cos = Access::decode(form.angles, Access::fetch(row_of(cosines, position), piece * kWidth, p.pairs));
  auto sin = Access::decode(form.angles, Access::fetch(row_of(sines, position), piece * kWidth, p.pairs));
  WARPFIT_UNROLL
  for (float& sine : sin.at) sine *= p.sine_sign;

  WARPFIT_UNROLL
  for (u32 i = 0; i < kHeadsPerSeat; ++i) {
    const u32 head = slot + (i * part.slots);
    if (head >= part.heads) break;
    typename Access::Values halves[2]{Access::decode(form.values, raw[i][0]), Access::decode(form.values, raw[i][1])};
    if (turns) turn_pairs<kWidth>(halves, cos, sin, form.interleaved);
    WARPFIT_UNROLL
    for (int half = 0; half < 2; ++half) Access::store(row_of(out, head), starts[half], ends[half], halves[half]);
  }
}

}  // namespace warpfit::kernels
