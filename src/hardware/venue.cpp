#include "hardware/venue.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <tuple>

#include "hardware/confinement.hpp"
#include "hardware/driver.hpp"
#include "hardware/environment.hpp"
#include "hardware/once.hpp"
#include "warpfit/error.hpp"

namespace warpfit {
namespace hardware {
namespace {

constexpr int kMostSms = 4096;

/// Empty follows WARPFIT_AS, and null rehearses nothing.
thread_local std::optional<const Device*> role_of_thread;

const Device* role_named(std::string_view gpu, std::optional<int> sms) {
  if (gpu.empty()) return nullptr;
  Device role = Device::named(gpu);
  if (role.is_cpu()) throw Error(ErrorKind::bad_value, fmt::format("gpu is '{}'; expected a GPU to rehearse", gpu));
  if (sms && (*sms < 1 || *sms > kMostSms)) {
    throw Error(ErrorKind::bad_value, fmt::format("sms is {}; expected 1 to {}", *sms, kMostSms));
  }
  role.sms = sms.value_or(role.sms);
  static auto& roles = *new OncePerKey<std::tuple<std::string, Version, int>, Device>;
  return &roles.get({role.name, role.capability, role.sms}, [&] { return role; });
}

const Device* role_of_process() {
  static auto& role = *new Once<const Device*>;
  return role.get([] {
    try {
      return role_named(environment_variable("WARPFIT_AS"), {});
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("WARPFIT_AS: {}", error.what()));
    }
  });
}

Device played_by(const Device& stand_in, Device role) {
  role.rehearsed_on = stand_in.capability;
  role.shared_bytes_per_block = std::min(role.shared_bytes_per_block, stand_in.shared_bytes_per_block);
  role.shared_bytes_per_sm = std::min(role.shared_bytes_per_sm, stand_in.shared_bytes_per_sm);
  return role;
}

}  // namespace

const Device& device_for(int ordinal) {
  const Device& present = Device::at(ordinal);
  if (present.is_cpu()) return present;
  const Device* role = role_of_thread ? *role_of_thread : role_of_process();
  if (role == nullptr) return present;
  static auto& rehearsed = *new OncePerKey<std::pair<const Device*, int>, Device>;
  return rehearsed.get({role, ordinal}, [&] { return played_by(present, *role); });
}

const Device& device_for(int ordinal, Stream stream) {
  const Device& whole = device_for(ordinal);
  const std::optional<int> sms = whole.is_cpu() ? std::nullopt : sm_limit_of(stream);
  if (!sms || *sms >= whole.sms) return whole;
  static auto& parts = *new OncePerKey<std::pair<const Device*, int>, Device>;
  return parts.get({&whole, *sms}, [&] {
    Device part = whole;
    part.sms = *sms;
    return part;
  });
}

}  // namespace hardware

const Device& Device::current() { return hardware::device_for(gpu_count() == 0 ? kHost : hardware::current_ordinal()); }

Rehearsal::Rehearsal(std::string_view gpu, std::optional<int> sms) : previous_(hardware::role_of_thread) {
  hardware::role_of_thread = hardware::role_named(gpu, sms);
}

Rehearsal::~Rehearsal() { hardware::role_of_thread = previous_; }

}  // namespace warpfit
