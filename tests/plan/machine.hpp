#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "hardware/process.hpp"
#include "jit/bundle_file.hpp"
#include "jit/image.hpp"
#include "plan/plan.hpp"

namespace warpfit::testing {

/// Runs `body` where the cache folder is empty and there is no bundle. It loads nothing itself, so each `new_process`
/// in it starts as a program does.
inline void on_new_machine(const std::function<void(const std::filesystem::path& folder)>& body) {
  in_fresh_process([&] {
    const ScratchFolder folder;
    set_variable("WARPFIT_CACHE_DIR", folder.path() / "cache");
    set_variable("WARPFIT_BUNDLE", "off");
    body(folder.path());
  });
}

inline void new_process(const std::function<void()>& body) { EXPECT_EQ(Fork(body).result(), 0); }

/// Bundles the images of the plan that `make` gives in another process, for this one and its children.
inline void use_bundle(const std::filesystem::path& path,
                       const std::function<std::shared_ptr<const planning::Plan>()>& make) {
  new_process([&] {
    set_variable("WARPFIT_CACHE_DIR", "off");
    const auto plan = make();
    const hardware::Target target{*plan->decision().chosen->target};
    std::vector<jit::PackedImage> images;
    for (const jit::Source& source : plan->configuration().sources()) {
      images.push_back(jit::pack(source, target, *Toolchain::installed().nvrtc, *jit::image_for(source, target)));
    }
    jit::write_bundle(path, std::move(images));
  });
  set_variable("WARPFIT_BUNDLE", path.string() + ":off");
}

/// One of `use_faulty_nvrtc`, and words that the reason for it has.
struct Fault {
  std::string name;
  std::string reason;
};

inline std::ostream& operator<<(std::ostream& stream, const Fault& fault) { return stream << fault.name; }

inline const std::vector<Fault> kFaults{{"wrong", "it computes wrong values"},
                                        {"stub", "the PTX lacks"},
                                        {"error", "injected"},
                                        {"unloadable", "compiled image failed: loading"},
                                        {"absent", "NVRTC, the run-time compiler, was not found"}};

}  // namespace warpfit::testing
