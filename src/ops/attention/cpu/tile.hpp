#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "ops/attention/grid.hpp"

// Matrices in the CPU family's own memory, and their way to and from the caller's tensors. They are FP64 because this
// family is the reference for the others, in FP32 too.
namespace warpfit::ops::cpu {

/// A row-major view. Rows start on 64 bytes, so vector code treats each alike in every run.
struct Tile {
  double* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t pitch = 0;

  [[nodiscard]] std::span<double> operator[](std::int64_t row) const {
    return {data + row * pitch, static_cast<std::size_t>(columns)};
  }
  [[nodiscard]] Tile slice(std::int64_t first, std::int64_t count) const {
    return {data + first * pitch, count, columns, pitch};
  }
  void clear() const;
};

/// Memory for tiles up to a size. It starts as zeros.
class TileBuffer {
 public:
  TileBuffer(std::int64_t rows, std::int64_t columns);

  [[nodiscard]] Tile tile(std::int64_t rows) const { return whole_.slice(0, rows); }
  [[nodiscard]] Tile tile(std::int64_t rows, std::int64_t columns) const {
    return {whole_.data, rows, columns, whole_.pitch};
  }

 private:
  struct alignas(64) Line {
    double values[8];
  };

  std::unique_ptr<Line[]> lines_;
  Tile whole_;
};

/// out = a @ b^T
void set_to_dots(const Tile& out, const Tile& a, const Tile& b);
/// out += a @ b
void add_product(const Tile& out, const Tile& a, const Tile& b);
/// out += a^T @ b
void add_transposed_product(const Tile& out, const Tile& a, const Tile& b);
/// Replaces each value of a tile's row with exp(value - shift), or with 0 where that is negligible.
void exponentiate(std::span<double> row, double shift);

/// A row of a grid, from `column` on.
void read_row(const HeadGrid& grid, std::int64_t b, std::int64_t h, std::int64_t row, std::int64_t column,
              std::span<double> values);
void write_row(const HeadGrid& grid, std::int64_t b, std::int64_t h, std::int64_t row, std::span<const double> values,
               double factor = 1);
void fill(const HeadGrid& grid, double value);

[[nodiscard]] double real_at(const HeadGrid& grid, std::int64_t b, std::int64_t h, std::int64_t row = 0);
[[nodiscard]] std::int64_t integer_at(const HeadGrid& grid, std::int64_t b, std::int64_t h = 0);

}  // namespace warpfit::ops::cpu
