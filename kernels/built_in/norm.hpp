#pragma once

#include "kernels/built_in/norm_params.hpp"
#include "kernels/built_in/quad_access.hpp"

// RMS and layer normalisation, for any `Team`: `StreamingTeam` here, or `HoldingTeam`, which keeps rows in registers.
namespace warpfit::kernels {

/// Reads a row again for each step, so it takes any width. `Crew` adds up a `Crew::Sum` from each thread.
template <class Crew>
struct StreamingTeam {
  using Values = Quad;
  using Piece = u32;  ///< Its first column.
  static constexpr int kWidth = kQuad;

  struct Row {
    TypedView view;
    u32 end;
    WARPFIT_PORTABLE Quad operator[](Piece piece) const { return load(view, place_at(0, piece, end)); }
  };

  Crew crew;
  Lane lane;
  u32 columns;

  template <class Visit>
  WARPFIT_PORTABLE void each(const Visit& visit) const {
    for (Piece piece = lane.index * kQuad; piece < columns; piece += lane.count * kQuad) visit(piece);
  }
  [[nodiscard]] WARPFIT_PORTABLE bool has(Piece piece, int i) const { return piece + i < columns; }

  [[nodiscard]] WARPFIT_PORTABLE Row open(const TypedView& row) const { return {row, columns}; }
  WARPFIT_PORTABLE void expect(const TypedView& /*row*/) const {}
  /// Stores `make(piece)` for each piece, and opens the rounded values.
  template <class Make>
  // NOLINTNEXTLINE(modernize-use-nodiscard): most rows are only stored.
  WARPFIT_PORTABLE Row write(const TypedView& row, const Make& make) const {
    each([&](Piece piece) { QuadAccess::store(row, piece, columns, make(piece)); });
    return open(row);
  }

  /// Sums by column, on their way to `row`.
  [[nodiscard]] WARPFIT_PORTABLE Row start_totals(const TypedView& row) const {
    return is_given(row) ? write(row, [](Piece) { return Quad{}; }) : open(row);
  }
  template <class Make>
  WARPFIT_PORTABLE void update(const Row& totals, const Make& make) const {
    write(totals.view, make);
  }
  WARPFIT_PORTABLE void finish(const Row& /*totals*/) const {}
};

template <class Team, class Make>
WARPFIT_PORTABLE Team::Values values_from(const Make& make) {
  typename Team::Values values;
  WARPFIT_UNROLL
  for (int i = 0; i < Team::kWidth; ++i) values.at[i] = make(i);
  return values;
}

/// Of `make(piece)` over the row. Every thread of the team gets it.
template <class Team, class Make>
WARPFIT_PORTABLE float mean_of(Team& team, const Make& make) {
  typename decltype(team.crew)::Sum total = 0;
  team.each([&](auto piece) {
    const auto values = make(piece);
    float sum = values.at[0];
    WARPFIT_UNROLL
    for (int i = 1; i < Team::kWidth; ++i) sum += team.has(piece, i) ? values.at[i] : 0.0F;
    total += sum;
  });
  return static_cast<float>(team.crew.add(total) / static_cast<decltype(total)>(team.columns));
}

struct RowStatistics {
  float mean;
  float inverse_deviation;

  [[nodiscard]] WARPFIT_PORTABLE float normalized(float value) const { return (value - mean) * inverse_deviation; }
};

/// In two steps, because the mean of squares loses the variance of a row that lies far from zero.
template <class Team>
WARPFIT_PORTABLE RowStatistics statistics_of(const NormParams& p, Team& team, const typename Team::Row& x) {
  const float mean = p.centered ? mean_of(team, [&](auto piece) { return x[piece]; }) : 0.0F;
  const float variance = mean_of(team, [&](auto piece) {
    const auto values = x[piece];
    return values_from<Team>([&](int i) { return (values.at[i] - mean) * (values.at[i] - mean); });
  });
  return {mean, 1.0F / sqrtf(variance + p.eps)};
}

template <class Team>
WARPFIT_PORTABLE Team::Values scaled_by(const NormParams& p, const typename Team::Row& weight,
                                        typename Team::Piece piece, const typename Team::Values& values) {
  if (!is_given(weight.view)) return values;
  const auto factors = weight[piece];
  return values_from<Team>([&](int i) { return values.at[i] * (factors.at[i] + p.weight_offset); });
}

template <class Team>
WARPFIT_PORTABLE Team::Values added_to(const typename Team::Row& row, typename Team::Piece piece,
                                       const typename Team::Values& values) {
  if (!is_given(row.view)) return values;
  const auto terms = row[piece];
  return values_from<Team>([&](int i) { return values.at[i] + terms.at[i]; });
}

template <class Team>
WARPFIT_PORTABLE void normalize_row(const NormParams& p, Team& team, u32 row) {
  using namespace norm_slot;
  auto x = team.open(row_of(p.at[kX], row));
  const auto residual = team.open(row_of(p.at[kResidual], row));
  const auto weight = team.open(p.at[kWeight]);
  const auto bias = team.open(p.at[kBias]);
  if (is_given(p.at[kSum])) {
    x = team.write(row_of(p.at[kSum], row), [&](auto piece) { return added_to<Team>(residual, piece, x[piece]); });
  }
  const RowStatistics statistics = statistics_of(p, team, x);
  team.write(row_of(p.at[kOut], row), [&](auto piece) {
    const auto values = x[piece];
    const auto normalized = values_from<Team>([&](int i) { return statistics.normalized(values.at[i]); });
    return added_to<Team>(bias, piece, scaled_by<Team>(p, weight, piece, normalized));
  });
}

/// The statistics are computed again, which costs less than storing them would.
template <class Team>
WARPFIT_PORTABLE void differentiate_rows(const NormParams& p, Team& team, u32 team_index) {
  using namespace norm_slot;
  const auto weight = team.open(p.at[kWeight]);
  auto weight_totals = team.start_totals(row_of(p.at[kWeightTotals], team_index));
  auto bias_totals = team.start_totals(row_of(p.at[kBiasTotals], team_index));
  for (u32 row = team_index; row < p.rows; row += p.teams) {
    const auto x = team.open(row_of(p.at[kX], row));
    const auto grad_out = team.open(row_of(p.at[kGradOut], row));
    const auto grad_sum = team.open(row_of(p.at[kGradSum], row));
    if (const u32 next = row + p.teams; next < p.rows) {
      team.expect(row_of(p.at[kX], next));
      team.expect(row_of(p.at[kGradOut], next));
      team.expect(row_of(p.at[kGradSum], next));
    }
    const RowStatistics statistics = statistics_of(p, team, x);
    const auto slope = [&](auto piece) { return scaled_by<Team>(p, weight, piece, grad_out[piece]); };
    const auto times_normalized = [&](auto piece, const auto& factors) {
      const auto values = x[piece];
      return values_from<Team>([&](int i) { return factors.at[i] * statistics.normalized(values.at[i]); });
    };

    if (is_given(weight_totals.view)) {
      team.update(weight_totals, [&](auto piece) {
        return added_to<Team>(weight_totals, piece, times_normalized(piece, grad_out[piece]));
      });
    }
    if (is_given(bias_totals.view)) {
      team.update(bias_totals, [&](auto piece) { return added_to<Team>(bias_totals, piece, grad_out[piece]); });
    }
    if (!is_given(p.at[kOut])) continue;

    const float shift = p.centered ? mean_of(team, slope) : 0.0F;
    const float stretch = mean_of(team, [&](auto piece) { return times_normalized(piece, slope(piece)); });
    team.write(row_of(p.at[kOut], row), [&](auto piece) {
      const auto values = x[piece];
      const auto slopes = slope(piece);
      return added_to<Team>(grad_sum, piece, values_from<Team>([&](int i) {
                              const float along = stretch * statistics.normalized(values.at[i]);
                              return (slopes.at[i] - shift - along) * statistics.inverse_deviation;
                            }));
    });
  }
  team.finish(weight_totals);
  team.finish(bias_totals);
}

template <bool Backward, class Team>
WARPFIT_PORTABLE void run_norm(const NormParams& p, Team& team, u32 team_index) {
  if constexpr (Backward) {
    differentiate_rows(p, team, team_index);
  } else {
    normalize_row(p, team, team_index);
  }
}

}  // namespace warpfit::kernels
