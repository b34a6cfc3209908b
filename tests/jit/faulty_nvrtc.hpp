#pragma once

#include <cstdlib>
#include <string>

#include "hardware/fake_driver.hpp"
#include "hardware/process.hpp"

namespace warpfit::testing {

/// In a process that has not loaded NVRTC, makes each kernel that it compiles faulty: "wrong" writes nothing, "stub"
/// loses its body, "error" does not compile, "unloadable" is no image, and "trap" and "hang" do that. With "absent"
/// there is no compiler.
inline void use_faulty_nvrtc(const std::string& fault, bool only_once = false) {
  if (fault == "absent") {
    set_variable("WARPFIT_NVRTC", "/nowhere/libnvrtc.so");
    return;
  }
  const char* named = std::getenv("WARPFIT_NVRTC");
  const auto real = named != nullptr && *named != '\0' ? hardware::Library::open(named)
                                                       : hardware::Library::find({"libnvrtc.so.13", "libnvrtc.so.12"});
  set_variable("FAULTY_NVRTC_REAL", std::get<hardware::Library>(real).path());
  set_variable("FAULTY_NVRTC_FAULT", fault);
  set_variable("FAULTY_NVRTC_ONCE", only_once ? "1" : "");
  set_variable("WARPFIT_NVRTC", fake_driver_path().replace_filename("libfaulty_nvrtc.so"));
}

}  // namespace warpfit::testing
