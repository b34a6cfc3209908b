// An NVRTC that hands its work to a real one, and spoils the kernel or the image. See jit/faulty_nvrtc.hpp.
#include <dlfcn.h>
#include <nvrtc.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void* open_real() {
  const std::filesystem::path path = std::filesystem::canonical(variable("FAULTY_NVRTC_REAL"));
  // NVRTC opens its built-ins by name alone.
  for (const auto& file : std::filesystem::directory_iterator(path.parent_path())) {
    if (file.path().filename().string().starts_with("libnvrtc-builtins.so.")) dlopen(file.path().c_str(), RTLD_LAZY);
  }
  return dlopen(path.c_str(), RTLD_LAZY);
}

void* real_symbol(const char* name) {
  static void* const library = open_real();
  return dlsym(library, name);
}

/// Of the program that this thread is building.
thread_local std::string fault;

/// The conditions are unknown to the compiler, so the kernel's own instructions stay.
std::string spoiled(std::string source) {
  static std::atomic<int> programs = 0;
  const bool is_spared = !variable("FAULTY_NVRTC_ONCE").empty() && programs++ > 0;
  fault = is_spared ? "" : variable("FAULTY_NVRTC_FAULT");
  std::string first_statement;
  if (fault == "wrong") first_statement = "if (injected_wrong) return;";
  if (fault == "trap") first_statement = "if (injected_trap) __trap();";
  if (fault == "hang") first_statement = "while (injected_hang) {}";
  if (fault == "stub") first_statement = "return;";
  if (fault == "error") first_statement = "static_assert(false, \"injected\");";
  if (first_statement.empty()) return source;
  source.insert(source.find('{', source.rfind("__global__")) + 1, first_statement);
  return "__device__ volatile int injected_" + fault + " = 1;\n" + source;
}

}  // namespace

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  return REAL(nvrtcCreateProgram)(program, spoiled(source).c_str(), name, count, headers, names);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
  const nvrtcResult result = REAL(nvrtcGetPTX)(program, ptx);
  if (fault == "unloadable") std::strstr(ptx, ".version")[1] = 'x';
  return result;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  if (fault != "unloadable") return REAL(nvrtcGetCUBIN)(program, cubin);
  constexpr std::string_view kText = "not an image";
  cubin[kText.copy(cubin, kText.size())] = '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  return REAL(nvrtcCompileProgram)(program, count, options);
}

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }
const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return REAL(nvrtcDestroyProgram)(program); }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram it, size_t* size) { return REAL(nvrtcGetProgramLogSize)(it, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return REAL(nvrtcGetProgramLog)(program, log); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) { return REAL(nvrtcGetPTXSize)(program, size); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return REAL(nvrtcGetCUBINSize)(program, size); }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
