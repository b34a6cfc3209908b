#include "ops/attention/cudnn/library.hpp"

#include <fmt/format.h>

#include <array>
#include <variant>

#include "hardware/driver.hpp"
#include "hardware/library.hpp"
#include "hardware/once.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::cudnn {
namespace {

/// Earlier ones restrict windows, and mask with a finite number.
constexpr std::size_t kOldestVersion = 91002;

using Status = int;

struct Functions {
  std::size_t (*version)() = nullptr;
  const char* (*name_of)(Status) = nullptr;
  void (*last_error)(char*, std::size_t) = nullptr;
  Status (*create_handle)(void**) = nullptr;
  Status (*set_stream)(void*, Stream) = nullptr;
  Status (*create)(Constant, void**) = nullptr;
  Status (*destroy)(void*) = nullptr;
  Status (*set)(void*, Constant, Constant, std::int64_t, const void*) = nullptr;
  Status (*get)(void*, Constant, Constant, std::int64_t, std::int64_t*, void*) = nullptr;
  Status (*finalize)(void*) = nullptr;
  Status (*execute)(void*, void*, void*) = nullptr;
};

std::string version_in_words(std::size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::variant<Functions, hardware::Refusal> load() {
  const auto found = hardware::Library::find({"libcudnn.so.9"});
  if (const auto* refusal = std::get_if<hardware::Refusal>(&found)) return *refusal;
  const auto& library = std::get<hardware::Library>(found);
  Functions table;
  library.bind(table.version, "cudnnGetVersion");
  if (table.version() < kOldestVersion) {
    return hardware::Refusal{fmt::format("{} is cuDNN {}; expected {} or later", library.path().string(),
                                         version_in_words(table.version()), version_in_words(kOldestVersion))};
  }
  library.bind(table.name_of, "cudnnGetErrorString");
  library.bind(table.last_error, "cudnnGetLastErrorString");
  library.bind(table.create_handle, "cudnnCreate");
  library.bind(table.set_stream, "cudnnSetStream");
  library.bind(table.create, "cudnnBackendCreateDescriptor");
  library.bind(table.destroy, "cudnnBackendDestroyDescriptor");
  library.bind(table.set, "cudnnBackendSetAttribute");
  library.bind(table.get, "cudnnBackendGetAttribute");
  library.bind(table.finalize, "cudnnBackendFinalize");
  library.bind(table.execute, "cudnnBackendExecute");
  return table;
}

const Functions& functions() {
  static const auto loaded = load();
  if (const auto* refusal = std::get_if<hardware::Refusal>(&loaded)) {
    throw Error(ErrorKind::unsupported, refusal->reason + " (the nvidia-cudnn wheels provide it)");
  }
  return std::get<Functions>(loaded);
}

void check(Status status, std::string_view what, ErrorKind kind = ErrorKind::unsupported) {
  if (status == 0) return;
  std::array<char, 256> details{};
  functions().last_error(details.data(), details.size());
  throw Error(kind, fmt::format("cuDNN failed while {}: {} {}", what, functions().name_of(status), details.data()));
}

struct SharedHandle {
  void* handle = nullptr;
  std::unique_ptr<std::mutex> turns = std::make_unique<std::mutex>();
};

}  // namespace

std::string loaded_version() { return version_in_words(functions().version()); }

bool differentiates_partial_tiles() { return functions().version() > 91500; }

Descriptor::Descriptor(Constant kind) {
  void* raw = nullptr;
  check(functions().create(kind, &raw), "creating a descriptor");
  raw_.reset(raw, functions().destroy);
}

Descriptor& Descriptor::set_bytes(Constant attribute, Constant type, std::int64_t count, const void* values) {
  check(functions().set(get(), attribute, type, count, values), "describing the call");
  return *this;
}

Descriptor& Descriptor::finalize() {
  check(functions().finalize(get()), "preparing the call");
  return *this;
}

std::int64_t Descriptor::read(Constant attribute, Constant type, std::int64_t room, void* values) const {
  std::int64_t count = 0;
  check(functions().get(get(), attribute, type, room, &count, values), "choosing an engine");
  return count;
}

Session::Session(int ordinal) {
  // Never destroyed: destroying a handle synchronises, and at exit the driver may be gone.
  static auto* const handles = new hardware::OncePerKey<int, SharedHandle>;
  const SharedHandle& shared = handles->get(ordinal, [] {
    const hardware::RelaxedCapture relaxed;
    SharedHandle made;
    check(functions().create_handle(&made.handle), "creating a handle");
    return made;
  });
  handle_ = shared.handle;
  turn_ = std::unique_lock(*shared.turns);
}

void Session::execute(const Descriptor& plan, const Descriptor& pointers, Stream stream) const {
  check(functions().set_stream(handle_, stream), "taking the stream");
  check(functions().execute(handle_, plan.get(), pointers.get()), "running attention", ErrorKind::runtime);
}

}  // namespace warpfit::ops::cudnn
