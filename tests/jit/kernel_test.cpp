#include "jit/kernel.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <thread>

#include "hardware/driver.hpp"
#include "hardware/fake_driver.hpp"
#include "hardware/process.hpp"
#include "jit/embedded.hpp"
#include "jit/image.hpp"
#include "jit/sources.hpp"

namespace warpfit::jit {
namespace {

using hardware::check;
using hardware::driver;
using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::FakeDriver;
using ::testing::HasSubstr;
using testing::kernel_doing;
using ::testing::Pair;

void with_fake_gpus(std::vector<testing::FakeGpu> gpus, const std::function<void(FakeDriver&)>& body) {
  testing::in_fresh_process([&] {
    testing::set_variable("WARPFIT_CACHE_DIR", "off");
    body(testing::use_fake_driver(std::move(gpus)));
  });
}

Kernel load_probe(int ordinal) { return Kernel::load(kernel_doing("*out = 1;"), testing::target_for("a100"), ordinal); }

TEST(Kernel, AnImageLoadsOnceInRelaxedModeAndGetsEachGpusSharedMemory) {
  with_fake_gpus({{"A100", {8, 0}, 108, 166912}, {"A10", {8, 6}, 72, 101376}}, [](const FakeDriver& fake) {
    for (const int ordinal : {0, 1, 0}) (void)load_probe(ordinal);
    EXPECT_EQ(fake.images.size(), 1U);
    EXPECT_THAT(fake.dynamic_shared_limit, ElementsAre(Pair(0, 166912 - 1024), Pair(1, 101376 - 1024)));
    EXPECT_FALSE(fake.broke_a_capture);
    EXPECT_EQ(fake.capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    EXPECT_EQ(fake.current, -1);
  });
}

TEST(Kernel, AFailedLoadIsReportedAndMayBeTriedAgain) {
  with_fake_gpus({{"A100", {8, 0}, 108}}, [](FakeDriver& fake) {
    fake.load_result = CUDA_ERROR_OUT_OF_MEMORY;
    EXPECT_THAT(testing::error_of([] { (void)load_probe(0); }), HasSubstr("loading probe on A100 failed"));
    EXPECT_EQ(fake.capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    fake.load_result = CUDA_SUCCESS;
    EXPECT_NO_THROW((void)load_probe(0));
  });
}

TEST(Kernel, ALaunchCarriesItsShapeAndOnlyTheAttributesAskedFor) {
  with_fake_gpus({{"A100", {8, 0}, 108}}, [](const FakeDriver& fake) {
    const int params = 0;
    load_probe(0).launch({.threads = 32}, &params, nullptr);
    load_probe(0).launch({.grid = {4, 5, 6}, .threads = 384, .shared_bytes = 9000, .cluster = 2, .dependent = true},
                         &params, nullptr);
    EXPECT_TRUE(fake.launches.at(0).attributes.empty());
    const auto& [config, attributes, passed, computed] = fake.launches.at(1);
    EXPECT_THAT(
        (std::array{config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.sharedMemBytes}),
        ElementsAre(4, 5, 6, 384, 9000));
    EXPECT_EQ(passed, &params);
    EXPECT_EQ(attributes.at(0).id, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    EXPECT_EQ(attributes.at(0).value.clusterDim.x, 2U);
    EXPECT_EQ(attributes.at(1).id, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
    EXPECT_EQ(attributes.at(1).value.programmaticStreamSerializationAllowed, 1);
  });
}

TEST(Kernel, BuiltInOnesNeedNoCompilerEvenOnAnUnknownChip) {
  with_fake_gpus({{"H100", {9, 0}, 132}, {"Next", {13, 0}, 300}}, [](const FakeDriver& fake) {
    testing::set_variable("WARPFIT_NVRTC", "/nonexistent");
    ASSERT_FALSE(built_in_images().empty());
    for (const int ordinal : {0, 1}) (void)Kernel::built_in(built_in_images().front().file, "entry", ordinal);
    EXPECT_THAT(fake.images, ElementsAre(::testing::StartsWith("\177ELF"), HasSubstr(".target sm_70")));
    EXPECT_THAT(testing::error_of([] { (void)Kernel::built_in("absent", "entry", 0); }), HasSubstr("absent.cu"));
  });
}

/// A stream and one float on GPU 0.
class GpuKernel : public ::testing::Test {
 protected:
  void SetUp() override {
    if (gpu_count() == 0) GTEST_SKIP() << "no GPU";
    context_.emplace(0);
    check(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "creating a stream");
    check(driver().cuMemAlloc(&out_, sizeof(float)), "allocating");
    check(driver().cuMemsetD32Async(out_, 0, 1, stream_), "zeroing");
  }

  void TearDown() override {
    if (!context_) return;
    EXPECT_EQ(driver().cuMemFree(out_), CUDA_SUCCESS);
    EXPECT_EQ(driver().cuStreamDestroy(stream_), CUDA_SUCCESS);
  }

  static Kernel load(const std::string& body, FeatureSet needs = {}) {
    const auto target = hardware::choose_target(Device::at(0), Toolchain::installed(), needs);
    return Kernel::load(kernel_doing(body), std::get<hardware::Target>(target), 0);
  }

  void launch(const Kernel& kernel, const LaunchShape& shape) const { kernel.launch(shape, &out_, stream_); }
  [[nodiscard]] Stream stream() const { return stream_; }

  [[nodiscard]] float result() const {
    float value = 0;
    check(driver().cuStreamSynchronize(stream_), "waiting");
    check(driver().cuMemcpyDtoH(&value, out_, sizeof value), "copying");
    return value;
  }

 private:
  std::optional<hardware::ContextGuard> context_;
  CUstream stream_ = nullptr;
  CUdeviceptr out_ = 0;
};

TEST_F(GpuKernel, MayUseAllSharedMemory) {
  const int bytes = Device::at(0).shared_bytes_per_block;
  const std::string body = fmt::format(
      "extern __shared__ float whole[]; volatile float* last = whole + {}; *last = 7; *out = *last;", (bytes / 4) - 1);
  launch(load(body), {.threads = 1, .shared_bytes = bytes});
  EXPECT_EQ(result(), 7);
}

TEST_F(GpuKernel, RunsFromPtxAndFromAThreadWithNoContext) {
  std::thread([&] {
    EXPECT_NO_THROW({
      const Kernel kernel = Kernel::load(kernel_doing("*out = 3;"), {"compute_75"}, 0);
      const hardware::ContextGuard context(0);
      launch(kernel, {.threads = 1});
    });
  }).join();
  EXPECT_EQ(result(), 3);
}

TEST_F(GpuKernel, FirstLoadDuringCaptureLeavesTheCaptureIntact) {
  const bool dependent = Device::at(0).features.has(Feature::dependent_launch);
  const std::string wait = dependent ? R"(asm volatile("griddepcontrol.wait;" ::: "memory");)" : "";
  check(driver().cuStreamBeginCapture(stream(), CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
  launch(load(wait + "*out += 1;"), {.threads = 1, .dependent = dependent});
  launch(load(wait + "*out *= 2;"), {.threads = 1, .dependent = dependent});
  CUgraph graph = nullptr;
  check(driver().cuStreamEndCapture(stream(), &graph), "ending the capture");
  EXPECT_EQ(result(), 0);
  CUgraphExec runnable = nullptr;
  check(driver().cuGraphInstantiate(&runnable, graph, 0), "instantiating");
  for (int replay = 0; replay < 2; ++replay) check(driver().cuGraphLaunch(runnable, stream()), "replaying");
  EXPECT_EQ(result(), 6);
  EXPECT_EQ(driver().cuGraphExecDestroy(runnable), CUDA_SUCCESS);
  EXPECT_EQ(driver().cuGraphDestroy(graph), CUDA_SUCCESS);
}

TEST_F(GpuKernel, LaunchesClusters) {
  const Device& device = Device::at(0);
  if (!device.features.has(Feature::clusters)) GTEST_SKIP() << "no clusters";
  const Kernel kernel =
      load(R"(unsigned n; asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(n)); atomicAdd(out, float(n));)",
           {Feature::clusters});
  const LaunchShape shape{.grid = {4, 1, 1}, .threads = 1, .shared_bytes = device.shared_bytes_per_block, .cluster = 2};
  launch(kernel, shape);
  EXPECT_EQ(result(), 8);
  EXPECT_THAT(kernel.max_active_clusters(shape), AllOf(::testing::Gt(0), ::testing::Le(device.sms / 2)));
}

// Real kernels, relabelled for the oldest GPU and driver, must satisfy this driver's assembler.
TEST_F(GpuKernel, TheDriverAssemblesThePortablePtx) {
  for (const BuiltInImage& image : built_in_images()) {
    if (!image.target.starts_with("compute_")) continue;
    const std::string ptx(image.bytes);
    const std::size_t start = ptx.find(".entry ") + std::string_view(".entry ").size();
    const std::string entry = ptx.substr(start, ptx.find('(', start) - start);
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    CUfunction function = nullptr;
    ASSERT_EQ(driver().cuLibraryLoadData(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
              CUDA_SUCCESS);
    ASSERT_EQ(driver().cuLibraryGetKernel(&kernel, library, entry.c_str()), CUDA_SUCCESS);
    EXPECT_EQ(driver().cuKernelGetFunction(&function, kernel), CUDA_SUCCESS) << entry;
    EXPECT_EQ(driver().cuLibraryUnload(library), CUDA_SUCCESS);
  }
}

}  // namespace
}  // namespace warpfit::jit
