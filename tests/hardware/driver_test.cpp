#include "hardware/driver.hpp"

#include <gmock/gmock.h>

#include <fstream>

#include "hardware/architecture.hpp"
#include "hardware/fake_driver.hpp"
#include "hardware/library.hpp"
#include "hardware/process.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::hardware {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using testing::error_of;
using ::testing::HasSubstr;
using testing::in_fresh_process;
using testing::use_fake_driver;

std::string problem() { return driver_problem().value_or(Refusal{}).reason; }

TEST(Library, TakesTheFirstNameThatExistsAndBindsItsFunctions) {
  const auto library = std::get<Library>(Library::find({"libwarpfit-absent.so.1", "libm.so.6"}));
  double (*root)(double) = nullptr;
  library.bind(root, "sqrt");
  EXPECT_EQ(root(9.0), 3.0);
  EXPECT_TRUE(fs::exists(library.path()));
  EXPECT_THAT(error_of([&] { library.bind(root, "absent"); }), HasSubstr("has no function absent"));
}

TEST(Library, LooksInTheToolkitAndInAddedFolders) {
  in_fresh_process([] {
    const testing::ScratchFolder root;
    fs::create_directory(root.path() / "lib64");
    fs::copy(testing::fake_driver_path(), root.path() / "lib64/libtoolkit.so.1");
    fs::copy(testing::fake_driver_path(), root.path() / "libwheel.so.1");
    std::ofstream(root.path() / "libbroken.so.1") << "text";
    EXPECT_EQ(std::get<Refusal>(Library::find({"libwheel.so.1"})).reason, "libwheel.so.1 was not found");

    testing::set_variable("CUDA_HOME", root.path());
    add_library_folder(root.path());
    EXPECT_EQ(std::get<Library>(Library::find({"libtoolkit.so.1"})).path(), root.path() / "lib64/libtoolkit.so.1");
    EXPECT_EQ(std::get<Library>(Library::find({"libwheel.so.1"})).path(), root.path() / "libwheel.so.1");
    EXPECT_THAT(std::get<Refusal>(Library::find({"libbroken.so.1"})).reason, HasSubstr(root.path().string()));
    // A copy that is already loaded beats a name that comes earlier.
    EXPECT_THAT(std::get<Library>(Library::find({"libnvrtc.so.13", "libc.so.6"})).path().string(),
                HasSubstr("libc.so"));
  });
}

TEST(Driver, WithoutAGpuTheCpuIsCurrentAndTheReasonIsStated) {
  if (gpu_count() > 0) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_TRUE(Device::current().is_cpu());
  ASSERT_FALSE(problem().empty());
  EXPECT_THAT(error_of([] { (void)Device::at(0); }), HasSubstr(problem()));
  EXPECT_THAT(error_of([] { (void)Device::named("cuda"); }), HasSubstr(problem()));
  EXPECT_THAT(error_of([] { (void)driver(); }), HasSubstr(problem()));
}

TEST(Driver, OneThatFailsToStartMeansNoGpus) {
  in_fresh_process([] {
    use_fake_driver({{"Tesla T4", {7, 5}, 40}}).init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    EXPECT_EQ(gpu_count(), 0);
    EXPECT_THAT(problem(), AllOf(HasSubstr("a fake failure"), HasSubstr("CUDA_ERROR_FAKE")));
  });
}

TEST(Driver, OneThatIsTooOldIsNamed) {
  in_fresh_process([] {
    use_fake_driver({{"Tesla T4", {7, 5}, 40}}).version = 11080;
    EXPECT_EQ(gpu_count(), 0);
    EXPECT_THAT(problem(), HasSubstr("CUDA 11.8"));
  });
}

TEST(Driver, PlanningAndTheCpuLeaveCudaUninitialised) {
  in_fresh_process([] {
    auto& fake = use_fake_driver({{"Tesla T4", {7, 5}, 40}});
    fake.version = 12040;
    EXPECT_TRUE(Device::at(kHost).is_cpu());
    EXPECT_EQ(Device::named("h100").sms, 132);
    EXPECT_EQ(Toolchain::installed().driver, (Version{12, 4}));
    EXPECT_FALSE(fake.initialised);
    EXPECT_EQ(gpu_count(), 1);
    EXPECT_TRUE(fake.initialised);
  });
}

TEST(QueriedDevice, EachOrdinalHasItsOwnFacts) {
  in_fresh_process([] {
    use_fake_driver({{"NVIDIA GeForce RTX 5090", {12, 0}, 170}, {"NVIDIA GeForce RTX 3070", {8, 6}, 46}});
    const Toolchain toolchain{.nvrtc = Version{13, 0}};
    EXPECT_EQ(std::get<Target>(choose_target(Device::at(0), toolchain, {})).name, "sm_120");
    EXPECT_EQ(std::get<Target>(choose_target(Device::at(1), toolchain, {})).name, "sm_86");
    EXPECT_EQ(Device::named("cuda:1").name, "NVIDIA GeForce RTX 3070");
    EXPECT_EQ(Device::at(1).tensor_flops_per_clock, Device::named("rtx 3090").tensor_flops_per_clock);
    EXPECT_THAT(error_of([] { (void)Device::at(2); }), HasSubstr("device is 2; expected a CUDA ordinal from 0 to 1"));
    EXPECT_THAT(error_of([] { (void)Device::at(-2); }), HasSubstr("device is -2"));
  });
}

TEST(QueriedDevice, TheDriverSizesAMigSliceAndAnUnknownChip) {
  in_fresh_process([] {
    use_fake_driver({{"NVIDIA H100 80GB HBM3 MIG 1g.10gb", {9, 0}, 16, 232448}, {"Next", {13, 0}, 300, 400000, 0}});
    const Device& slice = Device::at(0);
    EXPECT_EQ(slice.sms, 16);
    EXPECT_TRUE(slice.features.has(Feature::wgmma));
    EXPECT_DOUBLE_EQ(slice.bandwidth_gbs, 64);
    EXPECT_DOUBLE_EQ(slice.clock_ghz, 1.5);
    const Device& next = Device::at(1);
    EXPECT_EQ(next.sms, 300);
    EXPECT_EQ(next.shared_bytes_per_block, 400000);
    EXPECT_EQ(next.threads_per_sm, 1280);
    EXPECT_TRUE(next.features.has(Feature::bf16_tensor_cores));
    EXPECT_GT(next.bandwidth_gbs, 0) << "the driver gave no memory clock";
  });
}

TEST(QueriedDevice, SomeTuringChipsHaveNoTensorCores) {
  in_fresh_process([] {
    use_fake_driver({{"NVIDIA GeForce GTX 1660 SUPER", {7, 5}, 22},
                     {"NVIDIA GeForce GTX 1650", {7, 5}, 14},
                     {"Quadro T1000", {7, 5}, 14},
                     {"Tesla T4", {7, 5}, 40},
                     {"Quadro RTX 4000", {7, 5}, 36}});
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
      const Device& device = Device::at(ordinal);
      EXPECT_EQ(device.features.has(Feature::fp16_tensor_cores), ordinal >= 3) << device.name;
      EXPECT_EQ(device.tensor_flops_per_clock > 0, ordinal >= 3) << device.name;
    }
  });
}

TEST(ContextGuard, SwitchesOnlyWhenNeededAndRestores) {
  in_fresh_process([] {
    const auto& fake = use_fake_driver({{"First", {8, 6}, 10}, {"Second", {8, 6}, 20}});
    EXPECT_EQ(Device::current().name, "First");
    {
      const ContextGuard second(1);
      EXPECT_EQ(Device::current().name, "Second");
      const ContextGuard again(1);
      EXPECT_EQ(fake.context_switches, 1);
      {
        const ContextGuard first(0);
        EXPECT_EQ(fake.current, 0);
      }
      EXPECT_EQ(fake.current, 1);
    }
    EXPECT_EQ(fake.current, -1);
  });
}

TEST(GpuDevice, AgreesWithTheArchitectureTable) {
  if (gpu_count() == 0) GTEST_SKIP() << "no GPU";
  const Device& real = Device::at(0);
  const Device table = Device::named(to_string(real.capability));
  if (architecture_name(real) == "unknown") GTEST_SKIP() << "the table lacks this GPU";
  EXPECT_EQ(real.shared_bytes_per_block, table.shared_bytes_per_block);
  EXPECT_EQ(real.shared_bytes_per_sm, table.shared_bytes_per_sm);
  EXPECT_EQ(real.threads_per_sm, table.threads_per_sm);
  EXPECT_GT(real.sms, 0);
  EXPECT_THAT(real.clock_ghz, AllOf(::testing::Gt(0.2), ::testing::Lt(5)));
  EXPECT_THAT(real.bandwidth_gbs, AllOf(::testing::Gt(20), ::testing::Lt(50000)));
}

}  // namespace
}  // namespace warpfit::hardware
