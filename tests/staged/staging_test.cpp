// The passes around NVIDIA's block-scaled kernels, with a product on the host in their place. It reads scales where the
// cuBLAS manual says that they lie, so any GPU, and the CPU, checks what only Blackwell uses.
#include <gtest/gtest.h>

#include <cstring>

#include "grouped/grouped_case.hpp"
#include "hardware/driver.hpp"
#include "ops/linear/staged/candidate.hpp"
#include "ops/linear/work.hpp"
#include "plan/plan.hpp"
#include "warpfit/report.hpp"

namespace warpfit::testing {
namespace {

using kernels::StagedProduct;
using kernels::Type;

template <class T>
std::vector<T> fetched(const void* address, std::size_t count, int device) {
  std::vector<T> values(count);
  if (device == kHost) {
    std::memcpy(values.data(), address, count * sizeof(T));
  } else {
    hardware::check(
        hardware::driver().cuMemcpyDtoH(values.data(), reinterpret_cast<CUdeviceptr>(address), count * sizeof(T)),
        "reading");
  }
  return values;
}

struct StagedSpan {
  int index;
  int group;
  int first;
  int rows;
};

std::vector<StagedSpan> spans_in(const StagedProduct& p, int device) {
  if (p.groups.kind == Grouping::none) return {{0, 0, 0, p.rows}};
  const bool by_segment = p.groups.kind == Grouping::segments;
  const std::vector<int> bounds = fetched<int>(p.groups.bounds, by_segment ? p.rows : p.groups.count, device);
  std::vector<StagedSpan> spans;
  for (int i = 0; i < spans_of(p); ++i) {
    const int first = by_segment ? i * 128 : (p.groups.kind == Grouping::offsets && i > 0 ? bounds[i - 1] : 0);
    const int rows = by_segment ? std::min(128, p.rows - first) : bounds[i] - first;
    if (rows > 0 && (!by_segment || bounds[first] >= 0))
      spans.push_back({i, by_segment ? bounds[first] : i, first, rows});
  }
  return spans;
}

/// One part of some rows, as a kernel sees them. `step` rows share their FP32 scales.
Values staged_rows(const StagedProduct& p, const kernels::u8* start, std::int64_t stride, const kernels::u8* scales,
                   int rows, int step, int device) {
  const int block = p.scale_type == Type::fp32 ? 128 : (p.scale_type == Type::e8m0 ? 32 : 16);
  const int tiles = (p.blocks + 3) / 4;
  const bool is_fp32 = p.scale_type == Type::fp32;
  const Bytes codes = fetched<std::uint8_t>(start, ((rows - 1) * stride) + row_bytes_of(p), device);
  const auto wide = fetched<float>(scales, is_fp32 ? (rows + step - 1) / step * p.blocks : 0, device);
  const Bytes narrow = fetched<std::uint8_t>(scales, is_fp32 ? 0 : (rows + 127) / 128 * tiles * 512, device);
  Values values;
  for (int r = 0; r < rows; ++r) {
    // The tensor cores also multiply the zeros past K by the scales that pad the last tile.
    for (int k = 0; k < (p.depth + 63) / 64 * 64; ++k) {
      const int c = k / block;
      const double scale =
          is_fp32
              ? wide[(r / step * p.blocks) + c]
              : decode(static_cast<DType>(p.scale_type),
                       narrow[(((r / 128 * tiles) + (c / 4)) * 512) + (r % 32 * 16) + (r % 128 / 32 * 4) + (c % 4)]);
      double value = 0;
      if (k < p.depth) {
        value = p.value_type == Type::e4m3 ? decode(DType::e4m3, codes[(r * stride) + k])
                                           : from_fp4(codes[(r * stride) + (k / 2)] >> (k % 2 * 4));
      }
      values.push_back(value * scale);
    }
  }
  return values;
}

void multiply_on_host(const StagedProduct& p, const Memory& workspace, int device) {
  for (const auto [span, group, first, rows] : spans_in(p, device)) {
    const float factor = fetched<float>(p.factors + (2 * group), 1, device)[0];
    for (int part = 0; part < p.parts; ++part) {
      const auto start = [&](const kernels::View& view, int row) {
        return static_cast<kernels::u8*>(view.data) + (group * view.group_stride) + (row * view.row_stride) +
               (part * row_bytes_of(p));
      };
      const Values x = staged_rows(p, start(p.x.values, first), p.x.values.row_stride,
                                   x_scales_of(p, part, span, first), rows, 1, device);
      const Values w = staged_rows(p, start(p.weight.values, 0), p.weight.values.row_stride,
                                   weight_scales_of(p, part, group), p.columns, 128, device);
      const std::size_t depth = x.size() / rows;
      std::vector<float> sums(rows * p.out.row_stride);
      for (int r = 0; r < rows; ++r) {
        for (int c = 0; c < p.columns; ++c) {
          double sum = 0;
          for (std::size_t k = 0; k < depth; ++k) sum += x[(r * depth) + k] * w[(c * depth) + k];
          sums[(r * p.out.row_stride) + c] = static_cast<float>(sum * factor);
        }
      }
      const float* to = static_cast<float*>(p.out.data) + (part * p.out_part_stride) + (group * p.out.group_stride) +
                        (first * p.out.row_stride);
      workspace.write(reinterpret_cast<const std::uint8_t*>(to) - workspace.data(),
                      {reinterpret_cast<const std::uint8_t*>(sums.data()), sums.size() * sizeof(float)});
    }
  }
}

class HostProduct final : public ops::StagedCandidate {
 public:
  HostProduct(const ops::LinearProblem& problem, int parts)
      : StagedCandidate(problem, {.most_parts = parts}), parts_(parts) {}

  [[nodiscard]] planning::Summary summary() const override { return {}; }

  void run(const ops::LinearCall& call) {
    const std::size_t bytes = workspace_bytes(call);
    workspace_.emplace(bytes, call.device).write(0, Bytes(bytes, kNanByte));
    if (call.device == kHost) {
      run_on_cpu(call);
      return;
    }
    const hardware::ContextGuard context(call.device);
    launch(call, load_prebuilt(call.device), workspace_->data(), nullptr);
  }

 private:
  void run_on_cpu(const ops::LinearCall& call) const {
    constexpr kernels::Lane kAlone{0, 1};
    ops::Arena arena(workspace_->data());
    const kernels::StageParams params = place_staged(call, problem_of(call), {.most_parts = parts_}, arena);
    const std::vector<StagedSpan> spans = spans_in(params.product, kHost);
    for (const auto [span, group, first, rows] : spans) {
      write_factors(params, group);
      stage(params, weight_job(params, group), 128, kAlone);
      const kernels::StageJob x = x_job(params, span, group, first, rows);
      call.quantize_input ? round_to_mxfp8(params, x, kAlone) : stage(params, x, 1, kAlone);
    }
    multiply_on_host(params.product, *workspace_, kHost);
    for (const auto [span, group, first, rows] : spans)
      finish_rows(finish_params(call, params.product), group, first, rows, kAlone);
  }

  [[nodiscard]] std::vector<jit::Kernel> load_gemm(int /*ordinal*/) const override { return {}; }
  [[nodiscard]] std::string_view gemm_identity() const override { return "host"; }
  [[nodiscard]] std::size_t gemm_bytes(const StagedProduct& /*product*/) const override { return 0; }
  void launch_gemm(const ops::LinearCall& call, const StagedProduct& product, std::span<const jit::Kernel> /*kernels*/,
                   void* /*workspace*/, Stream /*stream*/) const override {
    multiply_on_host(product, *workspace_, call.device);
  }

  int parts_;
  std::optional<Memory> workspace_;
};

GroupedCase drawn_case(int seed, int device) {
  std::mt19937 random(seed);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const auto placement = [&] {
    return below(3) > 0 ? Placement{}
                        : Placement{below(2) == 0 ? Arrangement::padded : Arrangement::column_major, below(2)};
  };
  const Format format = std::array{Format::fp8, Format::mxfp8, Format::nvfp4}.at(seed % 3);
  GroupedCase spec{.grouping = static_cast<Grouping>(seed / 3 % 4),
                   .sizes = {1 + below(200), 0, below(40), 1 + below(3)},
                   .n = 2 * (1 + below(below(3) == 0 ? 80 : 12)),
                   .k = below(2) == 0 ? 128 * (1 + below(4)) : 2 * (1 + below(150)),
                   .dtype = DType::bf16,
                   .weight = {format, placement(), placement()},
                   .gated = below(2) == 0};
  if (spec.grouping == Grouping::none) spec.sizes.resize(1);
  if (below(2) == 0) spec.bias = TensorCase{};
  if (format == Format::fp8 && below(2) == 0) spec.weight.fp8_scaling = ops::Scaling::per_row;
  spec.interleaved = spec.gated && spec.grouping != Grouping::none && below(2) == 0;
  // Rounding to FP8 takes a warp.
  spec.quantize_input = (format == Format::mxfp8 || (format == Format::fp8 && device != kHost)) && below(2) == 0;
  spec.x = {spec.quantize_input ? std::nullopt : std::optional{format}, placement(), placement(),
            ops::Scaling::block_1x128};
  return spec;
}

class Staging : public ::testing::TestWithParam<int> {};

TEST_P(Staging, KeepsEveryValueAndScale) {
  const int device = GetParam();
  if (device != kHost && gpu_count() == 0) GTEST_SKIP() << "no GPU";
  for (int seed = 0; seed < 72; ++seed) {
    const GroupedCase spec = drawn_case(seed, device);
    const GroupedTensors tensors(spec, device);
    const ops::LinearCall call = tensors.call();
    ASSERT_FALSE(refuse_staging(problem_of(call))) << spec;
    tensors.reset_out();
    HostProduct(problem_of(call), spec.grouping == Grouping::none ? 4 : 1).run(call);
    EXPECT_EQ(tensors.faults(tensors.expected(0)), "") << "seed " << seed << ": " << spec;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Staging, ::testing::Values(kHost, 0),
                         [](const auto& info) { return info.param == kHost ? "cpu" : "gpu"; });

TEST(StagedScales, ANegativeE4m3BecomesNan) { EXPECT_EQ(kernels::as_unsigned_e4m3(0xb8'80'38'ffU), 0x7f'00'38'7fU); }

// On a chip without the instructions, the library must decline before anything is written.
TEST(CublasLtMicroscaled, IsRightOrHandsTheCallOn) {
  if (gpu_count() == 0 || Device::current().rehearsed_on) GTEST_SKIP() << "no GPU, or a rehearsal";
  Device device = Device::current();
  const bool is_native = device.features.has(Feature::block_scaled_mma);
  device.features = device.features.with({Feature::block_scaled_mma});
  const Only families({"cublaslt", "simt"});
  for (const Format format : {Format::mxfp8, Format::nvfp4}) {
    const GroupedTensors tensors(
        {.grouping = Grouping::none, .sizes = {137}, .n = 144, .k = 352, .x = {format}, .weight = {format}}, 0);
    const ops::LinearCall call = tensors.call();
    const auto plan = planning::Plan::best(ops::linear_request(problem_of(call), device, Toolchain::installed()));
    ASSERT_EQ(plan->decision().chosen->family, "cublaslt");
    reset_report();
    tensors.reset_out();
    plan->run(call, {}, nullptr);
    EXPECT_EQ(tensors.faults(tensors.expected(0x1p-9)), "");
    const Decision ran = report().back().decision;
    EXPECT_EQ(ran.chosen->family, is_native ? "cublaslt" : "simt") << ran.explanation();
  }
}

}  // namespace
}  // namespace warpfit::testing
