#include "jit/nvrtc.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <clocale>
#include <memory>
#include <vector>

#include "hardware/architecture.hpp"
#include "hardware/environment.hpp"
#include "hardware/library.hpp"
#include "jit/ptx_check.hpp"
#include "warpfit/error.hpp"

#define WARPFIT_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)                  \
  X(nvrtcGetErrorString)           \
  X(nvrtcCreateProgram)            \
  X(nvrtcDestroyProgram)           \
  X(nvrtcCompileProgram)           \
  X(nvrtcGetProgramLogSize)        \
  X(nvrtcGetProgramLog)            \
  X(nvrtcGetPTXSize)               \
  X(nvrtcGetPTX)                   \
  X(nvrtcGetCUBINSize)             \
  X(nvrtcGetCUBIN)

namespace warpfit::jit {
namespace {

using hardware::Library;
using hardware::Refusal;

struct Nvrtc {
  WARPFIT_NVRTC_FUNCTIONS(WARPFIT_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
  std::variant<Compiler, Refusal> status;
  std::uintmax_t file_bytes = 0;  ///< Tells patch releases apart, which report the same version.
};

Nvrtc bind_nvrtc(const Library& library) {
  Nvrtc table;
  WARPFIT_NVRTC_FUNCTIONS(WARPFIT_BIND_FUNCTION)
  Compiler compiler{.path = library.path()};
  table.nvrtcVersion(&compiler.version.major, &compiler.version.minor);
  if (compiler.version < hardware::kOldestCuda) {
    throw Error(ErrorKind::unsupported,
                fmt::format("{} is NVRTC {}; expected {} or later", compiler.path.string(),
                            hardware::to_string(compiler.version), hardware::to_string(hardware::kOldestCuda)));
  }
  std::error_code ignored;
  table.file_bytes = std::filesystem::file_size(compiler.path, ignored);
  table.status = std::move(compiler);
  return table;
}

Nvrtc load_nvrtc() {
  const std::string named = hardware::environment_variable("WARPFIT_NVRTC");
  const bool is_named = !named.empty();
  const auto refuse = [&](const std::string& reason) {
    return Nvrtc{
        .status = hardware::missing_nvrtc_refusal(
            is_named ? fmt::format("WARPFIT_NVRTC is '{}', which is not a usable NVRTC: {}", named, reason) : reason)};
  };
  const auto library = is_named ? Library::open(named) : Library::find({"libnvrtc.so.13", "libnvrtc.so.12"});
  if (const auto* refusal = std::get_if<Refusal>(&library)) return refuse(refusal->reason);
  try {
    return bind_nvrtc(std::get<Library>(library));
  } catch (const Error& error) {
    return refuse(error.what());
  }
}

const Nvrtc& nvrtc() {
  static const Nvrtc table = load_nvrtc();
  return table;
}

const Compiler& required_compiler() {
  if (const auto* refusal = std::get_if<Refusal>(&nvrtc().status)) hardware::throw_refusal(*refusal);
  return std::get<Compiler>(nvrtc().status);
}

/// NVRTC opens this by name alone, so outside the loader's path it finds only a copy that is already loaded.
void load_builtins(const Compiler& compiler) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::canonical(compiler.path, ignored).parent_path();
  (void)Library::open(folder / ("libnvrtc-builtins.so." + hardware::to_string(compiler.version)));
}

std::vector<std::string> options_for(const hardware::Target& target) {
  std::vector<std::string> options{"-arch=" + target.name, "-std=c++20", "-default-device"};
  if (!target.is_ptx()) options.emplace_back("--ptxas-options=-v");
  // NVRTC's own cache initialises CUDA, which a process that forks later must not.
  if (constexpr Version kFirstWithCache{12, 9}; required_compiler().version >= kFirstWithCache) {
    options.emplace_back("--no-cache");
  }
  return options;
}

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  throw Error(ErrorKind::runtime, fmt::format("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result)));
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const { nvrtc().nvrtcDestroyProgram(&program); }
};
using Program = std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram>;

Program create_program(const Source& source, std::span<const Header> headers) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : headers) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtc().nvrtcCreateProgram(&program, source.text.c_str(), "kernel.cu", static_cast<int>(headers.size()),
                                   texts.data(), names.data()));
  return Program(program);
}

std::string read_bytes(const Program& program, decltype(&nvrtcGetPTXSize) get_size, decltype(&nvrtcGetPTX) get) {
  std::size_t size = 0;
  check(get_size(program.get(), &size));
  std::string bytes(size, '\0');
  check(get(program.get(), bytes.data()));
  return bytes;
}

std::string without_terminator(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

}  // namespace

const std::variant<Compiler, Refusal>& installed_compiler() { return nvrtc().status; }

std::string compiler_fingerprint(const hardware::Target& target) {
  return fmt::format("NVRTC {} of {} bytes: {}", hardware::to_string(required_compiler().version), nvrtc().file_bytes,
                     fmt::join(options_for(target), " "));
}

Compilation run_nvrtc(const Source& source, const hardware::Target& target, std::span<const Header> headers) {
  const Compiler& compiler = required_compiler();
  const Nvrtc& api = nvrtc();
  load_builtins(compiler);
  const Program program = create_program(source, headers);
  const std::vector<std::string> options = options_for(target);
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  // NVRTC 12.4 leaves the thread in the "C" locale, in which Python reads and writes text as ASCII.
  auto* const own_locale = uselocale(nullptr);
  const nvrtcResult result =
      api.nvrtcCompileProgram(program.get(), static_cast<int>(arguments.size()), arguments.data());
  uselocale(own_locale);

  Compilation compiled;
  compiled.log = without_terminator(read_bytes(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  const auto fail = [&](std::string_view why) {
    throw Error(ErrorKind::runtime, fmt::format("NVRTC {} could not build {} for {}: {}",
                                                hardware::to_string(compiler.version), source.entry, target.name, why));
  };
  if (result != NVRTC_SUCCESS) fail(fmt::format("{}\n{}", api.nvrtcGetErrorString(result), compiled.log));
  compiled.ptx = without_terminator(read_bytes(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX));
  if (const auto missing = missing_instructions(compiled.ptx, source.instructions); !missing.empty()) {
    fail(fmt::format("the PTX lacks {}", fmt::join(missing, ", ")));
  }
  compiled.image = target.is_ptx() ? compiled.ptx : read_bytes(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  return compiled;
}

}  // namespace warpfit::jit
