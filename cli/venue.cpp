#include "cli/venue.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "hardware/confinement.hpp"
#include "hardware/driver.hpp"
#include "hardware/venue.hpp"
#include "plan/private_stream.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

/// Those that the work really gets.
int sms_used(const Venue& venue) {
  const planning::PrivateStream stream(venue.ordinal, venue.planned.sms);
  return hardware::sm_limit_of(stream.get()).value_or(Device::at(venue.ordinal).sms);
}

}  // namespace

Venue::Venue(std::optional<int> sms) : ordinal(gpu_count() > 0 ? 0 : kHost), planned(hardware::device_for(ordinal)) {
  if (!sms) return;
  if (*sms < 1) throw Error(ErrorKind::bad_value, fmt::format("sms is {}; expected 1 or more", *sms));
  if (ordinal == kHost) throw Error(ErrorKind::unsupported, "--sms needs a GPU, and this machine has none");
  if (const int most = std::min(planned.sms, Device::at(ordinal).sms); *sms > most) {
    throw Error(ErrorKind::bad_value, fmt::format("sms is {}; expected at most {}", *sms, most));
  }
  if (*sms == Device::at(ordinal).sms) return;
  const std::unique_ptr<CUstream_st, CUresult (*)(CUstream)> stream(hardware::create_limited_stream(ordinal, *sms),
                                                                    hardware::driver().cuStreamDestroy);
  planned = hardware::device_for(ordinal, stream.get());
}

std::string Venue::in_words() const {
  const Device& present = Device::at(ordinal);
  if (ordinal == kHost) return fmt::format("{} ({})", present.name, hardware::driver_problem()->reason);
  std::string words = present.name;
  if (const int sms = sms_used(*this); sms < present.sms) words += fmt::format(", {} of its {} SMs", sms, present.sms);
  if (!planned.rehearsed_on) return words;
  return fmt::format("{}, rehearsing {}. Times are the stand-in's, not those of a {}", words, planned.name,
                     planned.name);
}

Json Venue::json() const {
  return {{"device", Device::at(ordinal).name},
          {"sms", ordinal == kHost ? Json() : Json(sms_used(*this))},
          {"rehearsing", planned.rehearsed_on ? Json(planned.name) : Json()}};
}

}  // namespace warpfit::cli
