#pragma once

#include "kernels/built_in/quad.hpp"

// The loss of each row of logits against its label. Each pass reads the logits once, and makes no FP32 copy of them.
namespace warpfit::kernels {

/// A thread fetches this many quads before it uses the first.
inline constexpr int kLossQuads = 4;

/// The vectors have an element, and `statistics` a pair, for each row.
struct CrossEntropyParams {
  TypedView logits;
  TypedView grad_logits;
  View labels;
  View losses;      ///< FP32. In the backward pass, their gradient.
  View statistics;  ///< FP32: the largest logit, and the base-2 logarithm of the sum of exponentials below it.
  i64 ignored_label;
  u32 rows;
  u32 columns;
  int team_size;
  bool wide_labels;
};

/// One row, shared by the threads of a `Crew`.
class LossRow {
 public:
  WARPFIT_PORTABLE LossRow(const CrossEntropyParams& params, u32 row, Lane lane)
      : params_(params),
        logits_(row_of(params.logits, row)),
        row_(row),
        lane_(lane),
        label_(params.wide_labels ? *element<i64>(params.labels) : *element<int>(params.labels)) {}

  template <class Crew>
  WARPFIT_PORTABLE void measure(Crew& crew) const {
    if (is_ignored()) {
      store(0, 0, 0);
      return;
    }
    float own_largest = -kLargestFloat;  // Not infinite, so that a masked logit's distance from it is no NaN.
    typename Crew::Sum sum = 0;
    for_each_batch([&](const Quad(&quads)[kLossQuads], u32 /*first*/) {
      const float earlier = own_largest;
      WARPFIT_UNROLL
      for (const Quad& quad : quads) {
        for (const float logit : quad.at) own_largest = fmaxf(own_largest, logit);
      }
      sum *= exp2f((earlier - own_largest) * kLog2OfE);
      WARPFIT_UNROLL
      for (const Quad& quad : quads) {
        for (const float logit : quad.at) sum += exp2f((logit - own_largest) * kLog2OfE);
      }
    });
    const float largest = crew.largest(own_largest);
    sum *= exp2f((own_largest - largest) * kLog2OfE);
    // Added one by one to the largest logit's share, those of a confident row's other threads would all be lost.
    const bool leads = own_largest == largest;
    const auto others = crew.add(leads ? 0 : sum);
    const float log_sum = log2f(static_cast<float>(crew.add(leads ? sum : 0) + others));
    const float chosen = is_class() ? load(logits_, {0, label_, 1}).at[0] : not_a_number();
    store((largest - chosen) + (log_sum / kLog2OfE), largest, log_sum);
  }

  WARPFIT_PORTABLE void differentiate() const {
    const TypedView grad = row_of(params_.grad_logits, row_);
    if (is_ignored()) {
      for_each_quad({0, 0, 1, params_.columns}, lane_, [&](const Place& place) { store_floats(grad, place, {}); });
      return;
    }
    const float factor = is_class() ? *element<float>(params_.losses) : not_a_number();
    const float largest = *element<float>(params_.statistics, 0);
    const float log_sum = *element<float>(params_.statistics, 1);
    for_each_batch([&](const Quad(&quads)[kLossQuads], u32 first) {
      WARPFIT_UNROLL
      for (int index = 0; index < kLossQuads; ++index) {
        const Place place = place_of(first, index);
        const u32 label_offset = static_cast<u32>(label_) - static_cast<u32>(place.column);
        Quad slopes{};
        for (u32 i = 0; i < kQuad; ++i) {
          const float probability = exp2f(((quads[index].at[i] - largest) * kLog2OfE) - log_sum);
          slopes.at[i] = (i == label_offset ? probability - 1 : probability) * factor;
        }
        store_floats(grad, place, slopes);
      }
    });
  }

 private:
  static constexpr float kLog2OfE = 1.44269504F;
  static constexpr float kLargestFloat = 3.40282347e38F;

  WARPFIT_PORTABLE static float not_a_number() { return float_from_bits(kMagnitudeBits); }

  [[nodiscard]] WARPFIT_PORTABLE bool is_ignored() const { return label_ == params_.ignored_label; }
  [[nodiscard]] WARPFIT_PORTABLE bool is_class() const { return label_ >= 0 && label_ < i64{params_.columns}; }

  template <class Element>
  [[nodiscard]] WARPFIT_PORTABLE Element* element(const View& view, int column = 0) const {
    return static_cast<Element*>(view.data) + (row_ * view.row_stride) + (column * view.column_stride);
  }

  [[nodiscard]] WARPFIT_PORTABLE Place place_of(u32 first, int index) const {
    return place_at(0, first + (index * lane_.count * kQuad), params_.columns);
  }

  /// Columns past the row's end read as minus infinity.
  template <class Visit>
  WARPFIT_PORTABLE void for_each_batch(const Visit& visit) const {
    for (u32 first = lane_.index * kQuad; first < params_.columns; first += kLossQuads * lane_.count * kQuad) {
      RawQuad raw[kLossQuads];
      WARPFIT_UNROLL
      for (int index = 0; index < kLossQuads; ++index) raw[index] = fetch(logits_, place_of(first, index));
      Quad quads[kLossQuads];
      WARPFIT_UNROLL
      for (int index = 0; index < kLossQuads; ++index) {
        quads[index] = decode(logits_.type, raw[index]);
        for (int i = 0; i < kQuad; ++i) {
          if (i >= place_of(first, index).count) quads[index].at[i] = -float_from_bits(kInfinityBits);
        }
      }
      visit(quads, first);
    }
  }

  WARPFIT_PORTABLE void store(float loss, float largest, float log_sum) const {
    if (lane_.index != 0) return;
    *element<float>(params_.losses) = loss;
    *element<float>(params_.statistics, 0) = largest;
    *element<float>(params_.statistics, 1) = log_sum;
  }

  const CrossEntropyParams& params_;
  TypedView logits_;
  i64 row_;
  Lane lane_;
  i64 label_;
};

}  // namespace warpfit::kernels
