#include "support/tensors.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <utility>

#include "hardware/driver.hpp"

namespace warpfit::testing {
namespace {

using hardware::check;
using hardware::ContextGuard;
using hardware::driver;

constexpr std::size_t kGuardBytes = 512;

CUdeviceptr on_gpu(const std::uint8_t* data) { return reinterpret_cast<CUdeviceptr>(data); }

std::shared_ptr<std::uint8_t> allocate(std::size_t bytes, int device) {
  bytes = (bytes / 256 + 1) * 256;
  if (device == kHost) return {static_cast<std::uint8_t*>(std::aligned_alloc(256, bytes)), std::free};
  const ContextGuard context(device);
  CUdeviceptr memory = 0;
  check(driver().cuMemAlloc(&memory, bytes), "allocating a test tensor");
  return {reinterpret_cast<std::uint8_t*>(memory), [](const std::uint8_t* data) { driver().cuMemFree(on_gpu(data)); }};
}

Tensor arranged(DType dtype, const Sizes& shape, int device, Arrangement arrangement) {
  Tensor tensor{nullptr, dtype, device, static_cast<int>(shape.size())};
  std::ranges::copy(shape, tensor.shape.begin());
  if (shape.empty()) return tensor;
  std::vector<int> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (arrangement == Arrangement::column_major) std::ranges::rotate(inner_first, inner_first.begin() + 1);
  if (arrangement == Arrangement::swapped) std::reverse(inner_first.begin() + 1, inner_first.end());
  std::int64_t stride = arrangement == Arrangement::spaced ? 2 : 1;
  for (const int axis : inner_first) {
    tensor.strides[axis] = stride;
    stride *= shape[axis];
    if (arrangement == Arrangement::padded && axis == tensor.rank - 1) stride += 3;
    if (arrangement == Arrangement::repeated) stride = 0;
  }
  return tensor;
}

std::vector<std::size_t> offsets_in(const Tensor& tensor, std::size_t start) {
  std::vector<std::size_t> offsets{start};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    std::vector<std::size_t> finer;
    for (const std::size_t offset : offsets) {
      for (std::int64_t i = 0; i < tensor.shape[axis]; ++i) {
        finer.push_back(offset + i * tensor.strides[axis] * size_of(tensor.dtype));
      }
    }
    offsets = std::move(finer);
  }
  return offsets;
}

}  // namespace

Memory::Memory(std::size_t bytes, int device) : device_(device), data_(allocate(bytes, device)) {}

void Memory::write(std::size_t offset, std::span<const std::uint8_t> bytes) const {
  if (device_ == kHost || bytes.empty()) {
    std::ranges::copy(bytes, data() + offset);
    return;
  }
  const ContextGuard context(device_);
  check(driver().cuCtxSynchronize(), "waiting for the GPU");
  check(driver().cuMemcpyHtoD(on_gpu(data() + offset), bytes.data(), bytes.size()), "writing a test tensor");
  check(driver().cuCtxSynchronize(), "waiting for the copy");
}

Bytes Memory::read(std::size_t offset, std::size_t count) const {
  if (device_ == kHost) return {data() + offset, data() + offset + count};
  const ContextGuard context(device_);
  Bytes bytes(count);
  check(driver().cuCtxSynchronize(), "waiting for the GPU");
  check(driver().cuMemcpyDtoH(bytes.data(), on_gpu(data() + offset), count), "reading a test tensor");
  return bytes;
}

TestTensor::TestTensor(DType dtype, Sizes shape, int device, Placement placement)
    : shape_(std::move(shape)),
      view_(arranged(dtype, shape_, device, placement.arrangement)),
      offsets_(offsets_in(view_, kGuardBytes + placement.offset * size_of(dtype))),
      size_((offsets_.empty() ? kGuardBytes : offsets_.back()) + kGuardBytes),
      memory_(size_, device) {
  view_.data = memory_.data() + kGuardBytes + placement.offset * size_of(dtype);
  fill_with_nan();
}

const TestTensor& TestTensor::fill(const Values& values) const {
  Bytes bytes(size_, kNanByte);
  for (std::size_t i = 0; i < offsets_.size(); ++i) {
    const std::uint32_t code = encode(view_.dtype, values.at(i));
    std::memcpy(&bytes[offsets_[i]], &code, size_of(view_.dtype));
  }
  memory_.write(0, bytes);
  return *this;
}

const TestTensor& TestTensor::fill_uniform(std::mt19937& random, double low, double high) const {
  Values values(offsets_.size());
  std::ranges::generate(values, [&] { return std::uniform_real_distribution(low, high)(random); });
  return fill(values);
}

void TestTensor::fill_with_nan() const { memory_.write(0, Bytes(size_, kNanByte)); }

Values TestTensor::values() const {
  Bytes all = bytes();
  const int size = size_of(view_.dtype);
  Values values;
  values.reserve(offsets_.size());
  for (const std::size_t offset : offsets_) {
    std::uint32_t code = 0;
    std::memcpy(&code, &all[offset], size);
    values.push_back(decode(view_.dtype, code));
  }
  for (const std::size_t offset : offsets_) std::memset(&all[offset], kNanByte, size);
  EXPECT_EQ(std::ranges::count(all, kNanByte), std::ssize(all)) << "memory outside a tensor was written";
  return values;
}

TestQuantized::TestQuantized(const Sizes& shape, ops::Scaling kind, DType scale_dtype, int device,
                             Placement data_placement, Placement scales_placement)
    : data(DType::e4m3, shape, device, data_placement),
      scales(scale_dtype, scales_shape(shape, kind), device, scales_placement),
      scaling(kind) {}

void TestQuantized::fill_uniform(std::mt19937& random, bool positive) const {
  data.fill_uniform(random, positive ? 0 : -448, 448);
  scales.fill_uniform(random, 0.1 / 448, 1.0 / 448);
}

}  // namespace warpfit::testing
