#include "grouped/operand.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

namespace warpfit::testing {
namespace {

using ops::Scaling;

constexpr std::array kFp4Magnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

Values uniform(std::mt19937& random, const Sizes& shape, double low, double high) {
  Values values(count_of(shape));
  std::ranges::generate(values, [&] { return std::uniform_real_distribution(low, high)(random); });
  return values;
}

void round_block(Format format, std::span<double> block) {
  float amax = 1e-30F;
  for (const double value : block) amax = std::fmax(amax, std::abs(static_cast<float>(value)));
  const double exact = amax / (is_fp4(format) ? 6.0F : 448.0F);
  const int last_place = std::ilogb(exact) - 3;
  const double scale = format == Format::nvfp4 ? std::ldexp(std::nearbyint(std::ldexp(exact, -last_place)), last_place)
                                               : std::exp2(std::ceil(std::log2(exact)));
  for (double& value : block) {
    const float scaled = static_cast<float>(value) * (1 / static_cast<float>(scale));
    value = scale * (is_fp4(format) ? nearest_fp4(scaled) : decode(DType::e4m3, encode(DType::e4m3, scaled)));
  }
}

}  // namespace

double from_fp4(unsigned code) { return (code / 8 % 2 == 0 ? 1 : -1) * kFp4Magnitudes.at(code % 8); }

double nearest_fp4(double value) {
  std::size_t code = 0;
  for (; code + 1 < kFp4Magnitudes.size(); ++code) {
    const double middle = (kFp4Magnitudes.at(code) + kFp4Magnitudes.at(code + 1)) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 0)) break;
  }
  return std::copysign(kFp4Magnitudes.at(code), value);
}

Sizes with_last(Sizes shape, std::int64_t size) {
  shape.back() = size;
  return shape;
}

std::ostream& operator<<(std::ostream& stream, const FormatCase& spec) {
  stream << (spec.format ? ops::parts_of(*spec.format).name : "plain") << spec.placement;
  return spec.format ? stream << " scales" << spec.scales_placement : stream;
}

Tensor FormatOperand::keep(DType dtype, const Sizes& shape, int device, Placement placement, Values& values,
                           const std::vector<bool>& poisoned) {
  for (std::size_t row = 0; row < poisoned.size(); ++row) {
    const auto first = values.begin() + (static_cast<std::int64_t>(row) * shape.back());
    if (poisoned[row]) std::fill_n(first, shape.back(), std::numeric_limits<double>::quiet_NaN());
  }
  values = tensors_.emplace_back(dtype, shape, device, placement).fill(values).values();
  return tensors_.back().view();
}

FormatOperand::FormatOperand(const FormatCase& spec, DType plain, const Sizes& shape, int device, std::mt19937& random,
                             const std::vector<bool>& poisoned) {
  if (!spec.format) {
    values_ = uniform(random, shape, -1, 1);
    view_ = keep(plain, shape, device, spec.placement, values_, poisoned);
    return;
  }
  const Format format = *spec.format;
  const std::int64_t columns = shape.back();
  Quantized quantized{.format = format};
  if (is_fp4(format)) {
    // E8M0 gives every byte a value of its own, so it can carry the pairs.
    Values bytes;
    for (std::int64_t i = 0; i < count_of(shape) / 2; ++i) {
      const unsigned pair = random() % 256;
      bytes.push_back(decode(DType::e8m0, pair));
      values_.insert(values_.end(), {from_fp4(pair), from_fp4(pair / 16)});
    }
    quantized.data = keep(DType::e8m0, with_last(shape, columns / 2), device, spec.placement, bytes, {});
    quantized.data.dtype = DType::e2m1x2;
  } else {
    values_ = uniform(random, shape, -448, 448);
    quantized.data = keep(DType::e4m3, shape, device, spec.placement, values_, poisoned);
  }

  if (format == Format::fp8) {
    const Sizes blocks = scales_shape(shape, spec.fp8_scaling);
    const bool by_row = spec.fp8_scaling == Scaling::block_1x128 || spec.fp8_scaling == Scaling::per_row;
    Values scales = uniform(random, blocks, 0.1 / 448, 1.0 / 448);
    quantized.scales = keep(spec.fp8_scale_dtype, blocks, device, spec.scales_placement, scales,
                            by_row ? poisoned : std::vector<bool>{});
    values_ = dequantized(shape, values_, scales, spec.fp8_scaling);
    view_ = quantized;
    return;
  }

  const Sizes blocks = with_last(shape, (columns + block_of(format) - 1) / block_of(format));
  const bool has_global = format == Format::nvfp4 && spec.global_scale != GlobalScale::absent;
  const double unit = std::ldexp(is_fp4(format) ? 1.0 / 6 : 1.0 / 448, spec.exponent);
  Values scales = uniform(random, blocks, 0.06 * (has_global ? 448 : unit), has_global ? 448 : unit);
  quantized.scales = keep(format == Format::nvfp4 ? DType::e4m3 : DType::e8m0, blocks, device, spec.scales_placement,
                          scales, poisoned);
  Values globals{1};
  if (has_global) {
    const Sizes matrices = spec.global_scale == GlobalScale::one ? Sizes{} : Sizes{shape.begin(), shape.end() - 2};
    globals = uniform(random, matrices, 0.3 * unit / 448, unit / 448);
    quantized.global_scale = keep(DType::fp32, matrices, device, {}, globals, {});
  }
  for (std::int64_t i = 0; i < std::ssize(values_); ++i) {
    values_[i] *= scales[(i / columns * blocks.back()) + (i % columns / block_of(format))] *
                  globals[i * std::ssize(globals) / std::ssize(values_)];
  }
  view_ = quantized;
}

Values rounded_to(Format format, Values values, std::int64_t columns) {
  if (values.empty()) return values;
  if (format == Format::fp8) {
    const Sizes shape{std::ssize(values) / columns, columns};
    const auto [data, scales] = quantized(shape, values, Scaling::block_1x128, DType::fp32);
    return dequantized(shape, data, scales, Scaling::block_1x128);
  }
  for (std::int64_t row = 0; row < std::ssize(values); row += columns) {
    for (std::int64_t first = 0; first < columns; first += block_of(format)) {
      round_block(format,
                  std::span(values).subspan(row + first, std::min<std::int64_t>(block_of(format), columns - first)));
    }
  }
  return values;
}

}  // namespace warpfit::testing
