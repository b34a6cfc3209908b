#include "cli/operands.hpp"

#include <cmath>
#include <random>

#include "kernels/built_in/numbers.hpp"
#include "ops/matrix.hpp"
#include "ops/tensor.hpp"

namespace warpfit::cli {
namespace {

using kernels::kE4m3Max;

std::int64_t count_of(const Tensor& tensor) { return ops::rows_of(tensor) * ops::columns_of(tensor); }

template <class Element>
Element& element(const Tensor& tensor, std::int64_t index) {
  return static_cast<Element*>(tensor.data)[index];
}

/// Sets each element to `value(index)`, rounded.
template <class Value>
void fill(const Tensor& tensor, const Value& value) {
  const std::int64_t count = count_of(tensor);
  for (std::int64_t index = 0; index < count; ++index) {
    const float wide = value(index);
    if (tensor.dtype == DType::fp32) {
      element<float>(tensor, index) = wide;
    } else if (tensor.dtype == DType::e4m3) {
      element<std::uint8_t>(tensor, index) = kernels::to_e4m3(wide);
    } else {
      element<std::uint16_t>(tensor, index) =
          tensor.dtype == DType::fp16 ? kernels::to_fp16(wide) : kernels::to_bf16(wide);
    }
  }
}

class RandomFiller {
 public:
  void uniform(const Tensor& tensor, float low, float high) {
    fill(tensor, [&](std::int64_t /*index*/) { return between(low, high); });
  }

  /// Each 1x128 block holds E4M3 values, the largest among them, times a power of two.
  void exact_in_fp8(const Tensor& x) {
    float scale = 0;
    fill(x, [&](std::int64_t index) {
      if (index % ops::columns_of(x) % ops::kScaleBlock != 0) {
        return scale * kernels::from_e4m3(kernels::to_e4m3(between(-kE4m3Max, kE4m3Max)));
      }
      scale = std::ldexp(1.0F, -8 - static_cast<int>(bits_() % 3));
      return scale * kE4m3Max;
    });
  }

 private:
  float between(float low, float high) { return low + (high - low) * 0x1p-24F * static_cast<float>(bits_() >> 40); }

  std::mt19937_64 bits_;
};

}  // namespace

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(count_of(tensor)) * size_of(tensor.dtype);
}

double value_at(const Tensor& tensor, std::int64_t index) {
  if (tensor.dtype == DType::fp32) return element<float>(tensor, index);
  if (tensor.dtype == DType::e4m3) return kernels::from_e4m3(element<std::uint8_t>(tensor, index));
  const std::uint16_t bits = element<std::uint16_t>(tensor, index);
  return tensor.dtype == DType::fp16 ? kernels::from_fp16(bits) : kernels::from_bf16(bits);
}

std::vector<Tensor*> tensors_of(Operand& operand) {
  if (auto* quantized = std::get_if<Quantized>(&operand)) return {&quantized->data, &quantized->scales};
  return {&std::get<Tensor>(operand)};
}

std::vector<Tensor*> tensors_of(LinearArgs& args) {
  std::vector<Tensor*> tensors = tensors_of(args.weight);
  tensors.insert(tensors.end(), {&std::get<Tensor>(args.x), &args.out});
  if (args.bias) tensors.push_back(&*args.bias);
  if (args.residual) tensors.push_back(&*args.residual);
  return tensors;
}

Storage fill_at_random(LinearArgs& args, bool quantizes_input) {
  constexpr std::byte kNanInAnyDType{0xff};
  Storage storage;
  for (Tensor* tensor : tensors_of(args)) tensor->data = storage.emplace_back(bytes_of(*tensor), kNanInAnyDType).data();

  RandomFiller random;
  const Tensor& x = std::get<Tensor>(args.x);
  if (quantizes_input) {
    random.exact_in_fp8(x);
  } else {
    random.uniform(x, -1, 1);
  }
  const float largest_weight = 3 / std::sqrt(static_cast<float>(ops::columns_of(x)));
  if (const auto* weight = std::get_if<Quantized>(&args.weight)) {
    random.uniform(weight->data, -kE4m3Max, kE4m3Max);
    random.uniform(weight->scales, 0.5F * largest_weight / kE4m3Max, 1.5F * largest_weight / kE4m3Max);
  } else {
    random.uniform(std::get<Tensor>(args.weight), -largest_weight, largest_weight);
  }
  if (args.bias) random.uniform(*args.bias, -1, 1);
  if (args.residual) random.uniform(*args.residual, -1, 1);
  return storage;
}

}  // namespace warpfit::cli
