#include "plan/log.hpp"

#include <cstdio>
#include <mutex>
#include <set>

namespace warpfit::planning {

void log(const std::string& text) { std::fputs(("warpfit: " + text).c_str(), stderr); }

void log_once(const std::string& topic, const std::string& text) {
  static std::mutex mutex;
  static auto* const mentioned = new std::set<std::string>;  // Never destroyed: other threads may still call at exit.
  const std::scoped_lock lock(mutex);
  if (mentioned->insert(topic).second) log(text);
}

}  // namespace warpfit::planning
