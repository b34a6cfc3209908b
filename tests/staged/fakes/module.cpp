// What a whole cutlass module declares, with images that hold no code: enough to plan with.
#include <array>
#include <cstdlib>
#include <deque>
#include <string>
#include <vector>

#include "ops/linear/cutlass/interface.hpp"

namespace warpfit::ops::cutlass_module {

extern "C" const Contents* warpfit_cutlass_contents() {
  using enum kernels::Type;
  static std::deque<std::string> images;
  static std::vector<Gemm> gemms;
  static Contents contents;
  gemms.clear();
  for (const char* target : {"sm_100f", "sm_110f", "sm_120f", "sm_90a"}) {
    for (const auto [values, scales] : {std::array{e4m3, fp32}, {e4m3, e8m0}, {e2m1x2, e4m3}}) {
      for (const kernels::Type out : {fp32, bf16}) {
        const std::string& image = images.emplace_back("image " + std::to_string(gemms.size()));
        gemms.push_back({target,
                         values,
                         scales,
                         out,
                         image.data(),
                         image.size(),
                         {128, 128, 128},
                         384,
                         96 << 10,
                         [](const kernels::StagedProduct&, int) { return std::size_t{1024}; },
                         [](const TableParams&, int, bool, GemmLaunch&) { return true; }});
      }
    }
  }
  const bool is_stale = std::getenv("FAKE_CUTLASS_IS_STALE") != nullptr;
  contents = {is_stale ? kInterface + 1 : kInterface, 13, 0, "4.2.0", gemms.data(), gemms.size()};
  return &contents;
}

}  // namespace warpfit::ops::cutlass_module
