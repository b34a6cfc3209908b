#pragma once

#include "kernels/built_in/quad.hpp"

namespace warpfit::kernels {

/// How norms and rotations move a piece of a row that has any stride and alignment. Kernels that are compiled at run
/// time have `VectorAccess` in its place. The piece starts at `column`, and nothing from `end` on is touched.
struct QuadAccess {
  static constexpr int kWidth = kQuad;
  using Raw = RawQuad;
  using Values = Quad;

  WARPFIT_PORTABLE static Raw fetch(const TypedView& row, u32 column, u32 end) {
    return kernels::fetch(row, place_at(0, column, end));
  }
  WARPFIT_PORTABLE static Values decode(Type type, const Raw& raw) { return kernels::decode(type, raw); }
  WARPFIT_PORTABLE static void store(const TypedView& row, u32 column, u32 end, const Values& values) {
    store_floats(row, place_at(0, column, end), values);
  }
  /// Comes before the first fetch. A built-in kernel has waited for the previous one already.
  WARPFIT_PORTABLE static void take_turn() {}
};

}  // namespace warpfit::kernels
