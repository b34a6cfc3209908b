#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention/sample/sample.hpp"

namespace warpfit::ops {
namespace {

constexpr std::int64_t kKeysOfAPiece = 32;
constexpr std::int64_t kOtherRows = 96;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Infinite for a NaN, and 0 between equal infinities.
double distance(double value, double expected) {
  if (std::isnan(value)) return kInfinity;
  return value == expected ? 0 : std::abs(value - expected);
}

void put_in_order(std::vector<RowPlace>& rows) {
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
}

std::vector<RowPlace> with_rows_from_all_over(std::vector<RowPlace> rows, const HeadGrid& grid) {
  Random random;
  for (const std::int64_t line : spread(random, grid.batch() * grid.heads() * grid.rows(), kOtherRows)) {
    rows.push_back({line / grid.rows() / grid.heads(), line / grid.rows() % grid.heads(), line % grid.rows()});
  }
  put_in_order(rows);
  return rows;
}

}  // namespace

std::vector<RowPlace> AttentionSample::rows_reached(const Result& result) const {
  const AttentionCall& call = inputs_.reference;
  const HeadGrid& grid = result.tested.grid();
  Random random;
  std::vector<RowPlace> rows;
  const auto add = [&](std::int64_t batch, std::int64_t head, std::int64_t row) {
    rows.push_back({batch % grid.batch(), head % grid.heads(), row % grid.rows()});  // An axis of 1 broadcasts.
  };
  for (const cpu::Piece& piece : pieces_) {
    if (result.side == Side::keys) {
      const cpu::Sequence sequence(call, piece.sequence);
      const cpu::Range band = sequence.band_of({piece.first, piece.count});
      for (const std::int64_t key : spread(random, band.count, kKeysOfAPiece)) {
        add(piece.sequence, piece.head / call.group(), sequence.keys().first + band.first + key);
      }
    } else {
      const auto [batch, head, first] = first_row_of(piece);
      for (std::int64_t row = first; row < first + piece.count; ++row) add(batch, head, row);
    }
  }
  put_in_order(rows);
  return rows;
}

void AttentionSample::judge(const Result& result, Accuracy& accuracy) const {
  const HeadGrid& grid = result.reference.grid();
  const std::vector<RowPlace> reached = rows_reached(result);
  const std::vector<RowPlace> rows = with_rows_from_all_over(reached, grid);
  const std::vector<double> values = result.tested.read(rows);
  std::vector<double> expected(grid.columns());
  double scale = result.least_scale;
  double largest_difference = 0;
  std::int64_t worst = 0;
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    const bool is_reached = std::ranges::binary_search(reached, rows[i]);
    const bool is_known = is_reached || problem_.gradients.has_value();
    // A score function may give NaN for queries that the reference has not seen.
    const bool may_be_nan = problem_.score_mod && !(is_reached && (result.name == "out" || result.name == "grad_q"));
    cpu::read_row(grid, rows[i].batch, rows[i].head, rows[i].row, 0, expected);
    for (std::int64_t j = 0; j < grid.columns(); ++j) {
      const double value = values[i * grid.columns() + j];
      if (may_be_nan && !std::isfinite(value)) continue;
      if (problem_.score_mod && !std::isfinite(expected[j])) continue;
      const double difference = distance(value, is_known ? expected[j] : value);
      if (std::isfinite(expected[j])) scale = std::max(scale, std::abs(expected[j]));
      accuracy.checked_outputs += is_known ? 1 : 0;
      if (difference > largest_difference) {
        largest_difference = difference;
        worst = i * grid.columns() + j;
      }
    }
  }
  if (largest_difference / scale <= accuracy.error) return;
  const auto [batch, head, row] = rows[worst / grid.columns()];
  accuracy.error = largest_difference / scale;
  accuracy.worst = fmt::format("{}[{}, {}, {}, {}]", result.name, batch, head, row, worst % grid.columns());
}

Accuracy AttentionSample::accuracy() const {
  Accuracy accuracy{.tolerance = tolerance_};
  for (const Result& result : results_) judge(result, accuracy);
  return accuracy;
}

std::optional<std::string> AttentionSample::fault() const {
  return accuracy().fault(fmt::format("call of {} sequences, {}/{} heads, {} queries and {} keys", problem_.batch,
                                      problem_.heads, problem_.kv_heads, problem_.q_length, problem_.kv_length));
}

}  // namespace warpfit::ops
