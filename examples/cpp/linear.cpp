// Runs a linear layer on the CPU, then asks what the same call would run on a T4.
#include <array>
#include <iostream>
#include <warpfit/warpfit.hpp>

int main() {
  using warpfit::DType;
  using warpfit::Tensor;

  const std::array<float, 6> x{1, 2, 3, 4, 5, 6};
  const std::array<float, 6> weight{1, 0, -1, 1, 1, 1};
  const std::array<float, 2> bias{0.5F, 1};
  std::array<float, 4> y{};

  try {
    // For tensors on a GPU, give its ordinal after the shape, and pass a stream to `linear`.
    const warpfit::LinearArgs args{.x = Tensor::contiguous(x.data(), DType::fp32, {2, 3}),
                                   .weight = Tensor::contiguous(weight.data(), DType::fp32, {2, 3}),
                                   .out = Tensor::contiguous(y.data(), DType::fp32, {2, 2}),
                                   .bias = Tensor::contiguous(bias.data(), DType::fp32, {2}),
                                   .activation = warpfit::Activation::relu};
    warpfit::linear(args);
    std::cout << "y = " << y[0] << ' ' << y[1] << ' ' << y[2] << ' ' << y[3] << '\n';
    std::cout << warpfit::plan(args, warpfit::Device::named("t4")).explanation();
  } catch (const warpfit::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
