// Which GPUs plan the cutlass family, with a module that declares every kernel and holds none.
#include <gmock/gmock.h>

#include <fstream>
#include <set>

#include "cli/commands.hpp"
#include "cli/founding_cases.hpp"
#include "cli/selftest.hpp"
#include "hardware/fake_timing.hpp"
#include "ops/linear/grouped_arguments.hpp"
#include "ops/linear/work.hpp"
#include "plan/images.hpp"
#include "plan/machine.hpp"
#include "plan/options.hpp"
#include "support/rejection.hpp"

namespace warpfit::testing {
namespace {

using planning::Outcome;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr Toolchain kCuda13{.nvrtc = Version{13, 0}};
constexpr ops::LinearShape kFp8Batch{.m = 128, .n = 2048, .k = 7168, .format = Format::fp8};

void with_fake_module(const std::function<void()>& body) {
  on_new_machine([&](const std::filesystem::path&) {
    set_variable("WARPFIT_CUTLASS", fake_driver_path().parent_path());
    body();
  });
}

template <class Shape>
planning::Request request_for(const Shape& shape, const Device& device, const Toolchain& toolchain = kCuda13) {
  return ops::job_for(shape)(device, toolchain, ops::Sizes::given).front();
}

Decision decision_for(planning::Request request) { return planning::Plan::best(std::move(request))->decision(); }

Rejection against_cutlass(const Decision& decision) { return rejection_of(decision, "cutlass"); }

/// Gives each of the family's images that selftest checks this verdict.
void record_selftest(const Device& device, Outcome outcome) {
  for (const planning::Request& request : ops::representative_requests(device, kCuda13)) {
    for (const planning::Contender& family : request.contenders) {
      if (family.name != "cutlass") continue;
      for (const planning::Option& option : planning::stock_of(family, request).available) {
        planning::record_verdict(planning::fetch_images(request, option), planning::site_of(device),
                                 {outcome, "as the test says", true});
      }
    }
  }
}

/// The New chip and Sibling chip cases, with x quantised as in the reports that they come from.
std::vector<planning::Request> founding_requests(const Device& device) {
  std::vector<planning::Request> requests;
  for (const cli::FoundingCase& founding : cli::founding_cases()) {
    if (founding.name != "New chip" && founding.name != "Sibling chip") continue;
    for (const cli::Shape& shape : founding.shapes) {
      if (const auto* given = std::get_if<ops::LinearShape>(&shape)) {
        ops::LinearShape dense = *given;
        dense.quantize_input = true;
        requests.push_back(request_for(dense, device));
        continue;
      }
      const auto& masked = std::get<ops::GroupedShape>(shape);
      GroupedLinearArgs args = ops::args_for(masked);
      args.x = ops::weight_like(std::get<Tensor>(args.x), masked.product.format);
      const ops::LinearCall call = ops::GroupedCalls(args, ops::Purpose::plan).product(0, false);
      requests.push_back(ops::linear_request(problem_of(call), device, kCuda13));
    }
  }
  EXPECT_EQ(requests.size(), 6);
  return requests;
}

TEST(CutlassPlans, TheFoundingShapesGetTheFamilysImageOnlyAfterAPass) {
  with_fake_module([] {
    for (const auto& [gpu, target] : {std::pair{"b200", "sm_100f"},
                                      {"b300", "sm_100f"},
                                      {"rubin", "sm_100f"},
                                      {"10.9", "sm_100f"},
                                      {"11.0", "sm_110f"},
                                      {"rtx5090", "sm_120f"},
                                      {"12.1", "sm_120f"}}) {
      const Device device = Device::named(gpu);
      const std::vector<planning::Request> requests = founding_requests(device);
      for (const planning::Request& request : requests) {
        const Decision decision = decision_for(request);
        EXPECT_EQ(decision.chosen->family, "mma") << decision.explanation();
        EXPECT_EQ(against_cutlass(decision).remedy, planning::kSelftestRemedy) << decision.explanation();
        EXPECT_FALSE(decision.fell_back_from);
      }
      record_selftest(device, Outcome::passed);
      for (const planning::Request& request : requests) {
        const Decision decision = decision_for(request);
        EXPECT_EQ(decision.chosen->family, "cutlass") << decision.explanation();
        EXPECT_EQ(decision.chosen->target, target);
        EXPECT_EQ(decision.chosen->evidence, Evidence::compiled);
      }
      record_selftest(device, Outcome::wrong);
      for (const planning::Request& request : requests) {
        const Decision decision = decision_for(request);
        EXPECT_EQ(decision.chosen->family, "mma") << decision.explanation();
        EXPECT_THAT(against_cutlass(decision).reason, HasSubstr("failed in selftest: as the test says"));
      }
    }
  });
}

TEST(CutlassPlans, APassChangesNeitherPrecisionNorAnotherGpusPlan) {
  with_fake_module([] {
    const Device b200 = Device::named("b200");
    record_selftest(b200, Outcome::passed);
    EXPECT_EQ(decision_for(request_for(kFp8Batch, b200)).chosen->family, "cutlass");
    EXPECT_EQ(decision_for(request_for(kFp8Batch, b200, {})).chosen->family, "cutlass") << "it needs no compiler";
    EXPECT_EQ(decision_for(request_for(kFp8Batch, Device::named("b300"))).chosen->family, "mma");

    ops::LinearShape decoding = kFp8Batch;
    decoding.m = 12;
    EXPECT_THAT(against_cutlass(decision_for(request_for(decoding, b200))).reason, HasSubstr("x stays in bf16"));
    const Toolchain old_driver{.nvrtc = Version{12, 9}, .driver = Version{12, 9}};
    EXPECT_THAT(against_cutlass(decision_for(request_for(kFp8Batch, b200, old_driver))).reason,
                HasSubstr("built with CUDA 13.0"));

    planning::Request tuned = request_for(kFp8Batch, b200);
    const auto plans = planning::Plan::all(tuned);
    const auto portable = std::ranges::find(plans, "mma", [](const auto& it) { return it->decision().chosen->family; });
    tuned.measured = {{"mma", (*portable)->decision().chosen->config, 5},
                      {"cutlass", plans[0]->decision().chosen->config, 6}};
    EXPECT_EQ(decision_for(tuned).chosen->family, "mma");
  });
}

TEST(CutlassPlans, EachGpuIsOfferedOnlyItsOwnFamilysImages) {
  with_fake_module([] {
    for (const Device& device : Device::catalogue()) {
      const planning::Request request = request_for(kFp8Batch, device);
      const auto family = std::ranges::find(request.contenders, "cutlass", &planning::Contender::name);
      const std::vector<planning::Option> options = planning::stock_of(*family, request).available;
      EXPECT_EQ(options.empty(), !device.features.has(Feature::tma)) << device.name;
      for (const planning::Option& option : options) {
        const bool uses_tcgen05 = option.choice.target == "sm_100f" || option.choice.target == "sm_110f";
        EXPECT_EQ(uses_tcgen05, device.features.has(Feature::tcgen05)) << device.name;
      }
    }
    EXPECT_EQ(decision_for(request_for(kFp8Batch, Device::named("h100"))).chosen->family, "wgmma");
  });
}

TEST(CutlassPlans, ASelftestThatSeesWrongResultsUnlocksNothingAndDoctorSaysSo) {
  with_fake_module([] {
    const FakeGpu b200{"NVIDIA B200", {10, 0}, 148, 232448};
    new_process([&] {
      use_fake_driver({b200});
      EXPECT_THAT(cli::examine_machine().text,
                  AllOf(HasSubstr("cutlass is not used on NVIDIA B200"), HasSubstr("unlocks it")));
    });
    use_fake_driver({b200});
    fake_timing().has_memory = true;  // Its kernels leave that as it is.
    cli::Selftest selftest;
    selftest.problems = [](const Device& device, const Toolchain& toolchain) {
      std::vector<planning::Request> requests = ops::representative_requests(device, toolchain);
      for (planning::Request& request : requests) {
        std::erase_if(request.contenders, [](const auto& family) { return family.name != "cutlass"; });
      }
      return requests;
    };
    const cli::Answer report = cli::run_selftest(selftest);
    EXPECT_FALSE(report.fine);
    std::set<std::string> images;
    for (const auto& kernel : report.json["devices"][0]["kernels"]) {
      EXPECT_THAT(kernel.dump(), AllOf(HasSubstr(R"("target":"sm_100f")"), HasSubstr(R"("evidence":"compiled")"),
                                       HasSubstr(R"("verdict":"wrong")")));
      images.insert(kernel["images"].dump());
    }
    EXPECT_EQ(images.size(), 6);
    EXPECT_THAT(cli::examine_machine().text, HasSubstr("it computes wrong values"));
  });
}

TEST(CutlassModule, OneThatCannotBeUsedIsAReasonAndNotAnError) {
  on_new_machine([](const std::filesystem::path& folder) {
    std::ofstream(folder / "text.so") << "not a library";
    set_variable("FAKE_CUTLASS_IS_STALE", "1");
    for (const auto& [name, reason] : {std::pair<std::string, std::string>{"off", "turns its module off"},
                                       {folder / "absent.so", "No such file"},
                                       {folder / "text.so", "text.so cannot be used"},
                                       {fake_driver_path().parent_path() / "libfaulty_nvrtc.so", "another library"},
                                       {fake_driver_path().parent_path(), "another version of warpfit"}}) {
      set_variable("WARPFIT_CUTLASS", name);
      const Decision decision = decision_for(request_for(kFp8Batch, Device::named("b200")));
      EXPECT_EQ(decision.chosen->family, "mma");
      EXPECT_THAT(against_cutlass(decision).reason, HasSubstr(reason));
    }
  });
}

TEST(CublasLtPlans, MicroscaledProductsGoToItWhereTheChipScalesBlocks) {
  ops::LinearShape shape{.m = 512, .n = 4096, .k = 4096, .format = Format::mxfp8, .quantize_input = true};
  for (const char* gpu : {"b200", "rubin", "rtx5090"}) {
    EXPECT_EQ(decision_for(request_for(shape, Device::named(gpu))).chosen->family, "cublaslt");
  }
  EXPECT_THAT(rejection_of(decision_for(request_for(shape, Device::named("h100"))), "cublaslt").reason,
              HasSubstr("lacks"));
  shape.format = Format::nvfp4;
  EXPECT_EQ(rejection_of(decision_for(request_for(shape, Device::named("b200"))), "cublaslt").remedy,
            "quantise x to nvfp4 first");
}

TEST(CublasLtPlans, AFormatThatFailedItsFirstUseCheckIsLeftToMma) {
  on_new_machine([](const std::filesystem::path&) {
    const ops::LinearShape shape{.m = 512, .n = 4096, .k = 4096, .format = Format::mxfp8, .quantize_input = true};
    const planning::Request request = request_for(shape, Device::named("b200"));
    const std::vector<std::string> images = planning::fetch_images(request, planning::rank(request).options.front());
    planning::record_verdict(images, planning::site_of(request.device), {Outcome::wrong, "as the test says"});
    EXPECT_EQ(decision_for(request).chosen->family, "mma");
  });
}

}  // namespace
}  // namespace warpfit::testing
